package client

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// streams is this machine's side of a job: where its input comes from, and where its output goes.
type streams struct {
	op             wire.Op // empty for a Task from a handle
	background     bool
	input          func() (io.ReadCloser, error) // nil unless input is streamed
	inputSize      int64                         // of a Put
	stdout, stderr io.Writer
	from           wire.Offsets // where those are to start
	files          localFiles
	transferred    func(done, total int64)
}

func (s *streams) wantsOutput() bool {
	return s.stdout != nil || s.stderr != nil || s.files.destination != "" || s.files.compares || s.op == wire.OpList
}

// downloads reports whether the job's stdout is a file, which its result describes.
func (s *streams) downloads() bool { return s.op == wire.OpGet || s.op == wire.OpExport }

func (s *streams) mayRunCode() bool { return s.op == "" || s.op.RunsCode() }

// localFiles is this machine's side of a Put or a Get.
type localFiles struct {
	source string        // of a Put
	read   time.Time     // when the Put began to read it
	folder *sourceFolder // nil unless the source is one

	destination string // of a Get
	name        string // the last element of the Get's path
	force       bool
	deletes     bool
	export      bool // so it is one file of the caller's own, with no mode or time from a sandbox

	excludes archive.Excludes
	// compares says that the request was sent with wire.Sync.Compare, so that its input depends on its stdout.
	compares bool
	copies   copyLog
}

// attachStreams returns a request's streams, and describes its input in r.
func (c *Client) attachStreams(r *wire.ExecutionRequest, action Action, o Options) (_ *streams, err error) {
	s := &streams{op: r.Op, background: o.Background || r.Op == wire.OpShell && o.Stdin == nil, stdout: o.Stdout, stderr: o.Stderr, transferred: o.Transferred}
	detached := o.Detach || o.Background
	excludes, err := archive.ParseExcludes(o.Exclude)
	switch {
	case err != nil:
	case (o.Delete || len(excludes) > 0) && (action.local == "" || r.Op != wire.OpPut && r.Op != wire.OpGet):
		err = errors.New("exclude and delete are for a put from a local folder, or a get into one")
	case action.local == noPath:
		err = errors.New("the local path is empty")
	case o.Stdin != nil && !slices.Contains([]wire.Op{wire.OpRun, wire.OpCode, wire.OpShell, wire.OpForward}, r.Op):
		err = fmt.Errorf("%s does not take stdin", r.Op)
	case r.Op == wire.OpGet && action.local != "" && detached:
		err = errors.New("a get cannot be detached: nobody would receive the file")
	case r.Op == wire.OpGet && action.local != "":
		s.files = localFiles{destination: action.local, name: path.Base(action.request.Path), force: o.Force, deletes: o.Delete, excludes: excludes, copies: c.copyLog(r, o.Exclude)}
		r.Sync = syncForGet(action.local, o)
		r.Existing = r.Existing || o.Delete && o.From == "" // a new sandbox lacks every file
	case r.Op == wire.OpExport && detached:
		err = errors.New("an export cannot be detached: nobody would receive the file")
	case r.Op == wire.OpExport && action.local != "":
		s.files, err = localFiles{destination: action.local, export: true}, refuseFolder(action.local)
	case r.Op == wire.OpImport:
		err = s.attachTar(r, action)
	case r.Op == wire.OpPut:
		s.files = localFiles{source: action.local, read: time.Now(), excludes: excludes}
		if action.local != "" {
			r.Path = pathForLocal(r, action.local)
			s.files.copies = c.copyLog(r, o.Exclude)
		}
		err = s.attachContent(r, action, o)
	case o.Stdin != nil:
		err = s.attachStdin(r, o.Stdin, detached)
	}
	r.StreamInput = s.input != nil || r.Compares()
	switch {
	case os.IsNotExist(err):
		return nil, wire.AsError(err, wire.CodeNotFound)
	case err != nil:
		return nil, wire.AsError(err, wire.CodeInvalidRequest)
	case r.StreamInput && detached:
		return nil, wire.Errorf(wire.CodeTooLarge, "a detached request's input must fit in it, and the limit is %d KiB", wire.MaxInlineBytes>>10)
	}
	return s, nil
}

// attachStdin puts input that is known to be short in the request, and streams any other.
func (s *streams) attachStdin(r *wire.ExecutionRequest, stdin io.Reader, detach bool) error {
	size, known := sizeOf(stdin)
	if size > wire.MaxFileBytes {
		return errTooLarge("stdin")
	}
	if (known || detach) && r.Op != wire.OpShell {
		start, err := io.ReadAll(io.LimitReader(stdin, wire.MaxInlineBytes+1))
		if err != nil {
			return fmt.Errorf("read stdin: %w", err)
		}
		if len(start) <= wire.MaxInlineBytes {
			r.Input = start
			return nil
		}
		stdin = io.MultiReader(bytes.NewReader(start), stdin)
	}
	s.input = func() (io.ReadCloser, error) { return io.NopCloser(stdin), nil }
	return nil
}

// sizeOf reports whether reading r cannot block, and then about how much it holds.
func sizeOf(r io.Reader) (int64, bool) {
	switch r := r.(type) {
	case interface{ Len() int }:
		return int64(r.Len()), true
	case *os.File:
		if info, err := r.Stat(); err == nil && info.Mode().IsRegular() {
			return info.Size(), true
		}
	}
	return 0, false
}

// attachContent makes a put's file or folder the request's input.
func (s *streams) attachContent(r *wire.ExecutionRequest, action Action, o Options) error {
	if action.local == "" {
		return s.attachHashed(r, *r.File, action.openContent)
	}
	info, err := os.Stat(action.local)
	if err != nil {
		return err
	}
	content := wire.Content{Folder: info.IsDir(), Mode: uint32(info.Mode().Perm()), Modified: wire.ModifiedAt(info.ModTime())}
	switch {
	case info.IsDir():
		return s.attachFolder(r, content, o)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is neither a file nor a folder", action.local)
	case info.Size() > wire.MaxFileBytes:
		return errTooLarge(action.local)
	}
	return s.attachHashed(r, content, func() (io.ReadCloser, error) { return os.Open(action.local) })
}

// attachTar makes an import's tar the request's input.
func (s *streams) attachTar(r *wire.ExecutionRequest, action Action) error {
	if action.local == "" {
		return s.attachHashed(r, wire.Content{}, action.openContent)
	}
	info, err := os.Stat(action.local)
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a plain file; an import takes a tar of an OCI image layout", action.local)
	case info.Size() > wire.MaxFileBytes:
		return wire.Errorf(wire.CodeTooLarge, "%s is over the limit of 1 GiB; compress it with gzip, or push the image to a registry and name it there", action.local)
	}
	return s.attachHashed(r, wire.Content{}, func() (io.ReadCloser, error) { return os.Open(action.local) })
}

// attachHashed reads content once for its hash, which the request
// must carry. Unless it is short, it is read again as it is sent.
func (s *streams) attachHashed(r *wire.ExecutionRequest, content wire.Content, open func() (io.ReadCloser, error)) error {
	source, err := open()
	if err != nil {
		return err
	}
	defer source.Close()
	hash := wire.NewContentHash()
	start, err := io.ReadAll(io.LimitReader(io.TeeReader(source, hash), wire.MaxInlineBytes))
	if err != nil {
		return err
	}
	rest, err := io.CopyBuffer(hash, io.LimitReader(source, wire.MaxFileBytes), make([]byte, 256<<10))
	if err != nil {
		return err
	}
	content.Size, content.Hash, r.File = int64(len(start))+rest, wire.Digest(hash.Sum(nil)), &content
	if content.Size > wire.MaxFileBytes {
		return errTooLarge("the file or folder")
	}
	if rest == 0 {
		r.Input = start
	} else {
		s.input, s.inputSize = open, content.Size
	}
	return nil
}

// refuseFolder is for a destination that must be a file, since what arrives has no name of its own.
func refuseFolder(destination string) error {
	if info, err := os.Stat(destination); err == nil && info.IsDir() || strings.HasSuffix(destination, "/") {
		return fmt.Errorf("%s is a folder; name the file to write", destination)
	}
	return nil
}

func errTooLarge(what string) error {
	return wire.Errorf(wire.CodeTooLarge, "%s is over the limit of %d bytes (1 GiB)", what, wire.MaxFileBytes)
}
