package remote

import (
	"cmp"
	"encoding/json"
	"io"
	"slices"
	"strconv"

	"github.com/sandyard-project/sandyard/internal/guest/files"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// fileArguments returns those of helper/files.py.
func fileArguments(r *wire.ExecutionRequest, home string) ([]string, error) {
	args := []string{string(r.Op)}
	from, to := r.Paths(home)
	for _, p := range []string{from, to} {
		switch inside, ok := wire.WorkspacePath(cmp.Or(p, ".")); {
		case ok:
			args = append(args, inside)
		case r.Anywhere:
			args = append(args, p)
		default:
			return nil, wire.Errorf(wire.CodeInvalidRequest, "the path %.200q leads out of %s", p, wire.Workspace)
		}
	}
	if r.Op == wire.OpPut && r.File == nil {
		return nil, wire.Errorf(wire.CodeInvalidRequest, "put needs the size and hash of its input")
	}
	content := cmp.Or(r.File, &wire.Content{})
	args = append(args, strconv.FormatBool(content.Folder), strconv.Itoa(int(content.Mode)), strconv.FormatInt(content.Modified, 10))
	return append(args, home, strconv.FormatBool(r.Anywhere)), nil
}

// A fileJob reads the output of helper/files.py.
type fileJob struct {
	request *wire.ExecutionRequest
	stdout  io.WriterAt
	sent    *files.Meter // since the machine has no BLAKE3
	gap     bool
	report  report
}

func (f *fileJob) WriteAt(p []byte, offset int64) (int, error) {
	f.gap = f.gap || offset != f.sent.Size
	_, _ = f.sent.Write(p) // the client refuses what is over the limit
	if f.stdout == nil {
		return len(p), nil
	}
	return f.stdout.WriteAt(p, offset)
}

// A report keeps the start of a stream.
type report []byte

func (r *report) WriteAt(p []byte, _ int64) (int, error) {
	*r = append(*r, p[:min(len(p), 4096-len(*r))]...)
	return len(p), nil
}

var fileCodes = []wire.Code{wire.CodeInvalidRequest, wire.CodeNotFound, wire.CodeQuotaExceeded, wire.CodeTooLarge}

// conclude turns the helper's own exit into that of the operation.
func (f *fileJob) conclude(exit providers.Exit) (providers.Exit, error) {
	if exit.Status != wire.StatusCompleted {
		return exit, nil
	}
	var said struct {
		Code     wire.Code
		Message  string
		Folder   bool
		Mode     uint32
		Modified int64
		Skipped  int
	}
	err := json.Unmarshal(f.report, &said)
	switch {
	case err == nil && slices.Contains(fileCodes, said.Code):
		exit.Status, exit.Error = wire.StatusRefused, wire.Errorf(said.Code, "%s %.200q: %.400s", f.request.Op, f.request.Path, said.Message)
	case err != nil || said.Code != "" || exit.Code != 0:
		exit.Status, exit.Error = wire.StatusFailed, wire.Errorf(wire.CodeInternal, "the file helper failed: %q", f.report[max(0, len(f.report)-300):])
	case f.gap: // an earlier worker took the middle
		return providers.Exit{}, providers.ErrForgotten
	case f.request.Op == wire.OpGet:
		exit.File = &wire.Content{Folder: said.Folder, Mode: said.Mode & 0o777, Size: f.sent.Size, Hash: f.sent.Digest(), Modified: said.Modified}
		if said.Skipped > 0 {
			exit.Notices = append(exit.Notices, wire.SpecialFilesSkipped(said.Skipped))
		}
	}
	return exit, nil
}
