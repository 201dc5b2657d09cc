package host_test

import (
	"bytes"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/files"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func describe(data []byte, mode uint32) *wire.Content {
	hash := wire.NewContentHash()
	hash.Write(data)
	return &wire.Content{Mode: mode, Size: int64(len(data)), Hash: wire.Digest(hash.Sum(nil))}
}

func put(path string, data []byte, content *wire.Content) providers.Job {
	return hosttest.Job(wire.ExecutionRequest{Op: wire.OpPut, Path: path, Input: data, File: content})
}

func fileOp(op wire.Op, path string) providers.Job {
	return hosttest.Job(wire.ExecutionRequest{Op: op, Path: path})
}

func TestFiles_GoUpAndDown(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		for _, data := range [][]byte{nil, append([]byte("#!/bin/sh\necho ran; exit\n"), lines(500000)...)} {
			content := describe(data, 0o775)
			content.Modified = wire.ModifiedAt(time.Unix(1_600_000_000, 0))
			r.OK(put("/workspace/p/q/go.sh", data, content))
			if o := r.Do(fileOp(wire.OpGet, "p/q/go.sh")); o.Stdout != string(data) || o.File == nil || *o.File != *content {
				t.Errorf("got %d bytes as %+v, want %d as %+v", len(o.Stdout), o.File, len(data), content)
			}
		}
		r.Want("chmod 555 p/q p", "")
		folder := r.Do(fileOp(wire.OpGet, "p"))
		for range 2 { // the second merges
			r.OK(put("copy", []byte(folder.Stdout), folder.File))
		}
		r.OK(fileOp(wire.OpRemove, "p"))
		r.OK(hosttest.Job(wire.ExecutionRequest{Op: wire.OpMove, Path: "copy", To: "moved"}))
		r.OK(fileOp(wire.OpMkdir, "new/deep"))
		r.Want("moved/q/go.sh; ls -A", "ran\nmoved\nnew\n")
		if got := r.OK(fileOp(wire.OpList, ".")); strings.Count(got, `"type":"folder"`) != 2 {
			t.Errorf("ls = %s, want two folders", got)
		}
	})
}

func TestFiles_AnUnfinishedPutLeavesNothing(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		data := lines(100000)
		wantEmpty := func(after string) {
			t.Helper()
			if left, err := os.ReadDir(r.path(".")); len(left) > 0 || err != nil {
				t.Errorf("after %s the workspace holds %v, %v", after, left, err)
			}
		}
		// stalled returns a put whose input breaks off, and interrupts it once it is staging.
		stalled := func(interrupt func()) providers.Job {
			job := put("a/b", nil, describe(data, 0o644))
			job.Input = func(int64) io.ReadCloser {
				r.awaitFile(files.StagingFolder)
				interrupt()
				return io.NopCloser(io.MultiReader(bytes.NewReader(data[:1000]), iotest.ErrReader(io.ErrClosedPipe)))
			}
			return job
		}

		for _, input := range [][]byte{data[1:], append(data, 0), bytes.Repeat([]byte("x"), len(data))} {
			if o := r.Do(put("a/b", input, describe(data, 0o644))); o.Status != wire.StatusRefused {
				t.Errorf("other input: %v, want refused", o)
			}
			wantEmpty("other input")
		}

		cancel := make(chan struct{})
		job := stalled(func() { close(cancel) })
		job.Cancel = cancel
		r.Do(job)
		wantEmpty("a cancel")

		if _, err := r.Run(t.Context(), stalled(func() { _ = r.provider.Stop(t.Context(), r.handle) })); err == nil {
			t.Error("Run outlived its sandbox")
		}
		r.restart(providers.Ref{})
		wantEmpty("a restart")
	})
}

func TestFiles_StayInTheWorkspace(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.Want(`mkdir d; echo in > d/f; ln -s "$PWD/d" abs; ln -s ../abs/f d/rel; ln -s /etc out; ln -s ../.. d/up; ln -s loop loop
			mkfifo fifo; mkdir big; dd of=big/sparse bs=1 count=0 seek=1073741825 2>/dev/null`, "")
		for _, path := range []string{"abs/f", "abs/rel"} {
			if got := r.OK(fileOp(wire.OpGet, path)); got != "in\n" {
				t.Errorf("get %s = %q, want the file inside", path, got)
			}
		}
		for path, want := range map[string]string{"out": `"target":"/etc"`, "fifo": `"type":"other"`} {
			if got := r.OK(fileOp(wire.OpStat, path)); !strings.Contains(got, want) {
				t.Errorf("stat %s = %s, want %s", path, got, want)
			}
		}
		if got := r.OK(fileOp(wire.OpList, "d/f")); !strings.HasPrefix(got, `{"name":"f","type":"file","size":3,"mode":"0644"`) {
			t.Errorf("ls of a file = %s, want its entry", got)
		}

		const invalid = wire.CodeInvalidRequest
		for _, c := range []struct {
			op       wire.Op
			path, to string
			want     wire.Code
		}{
			{wire.OpGet, "out/passwd", "", invalid},
			{wire.OpGet, "../x", "", invalid},
			{wire.OpList, "d/up", "", invalid},
			{wire.OpPut, "out/x", "", invalid},
			{wire.OpMkdir, "d/up/x", "", invalid},
			{wire.OpMove, "d/f", "d/up/f", invalid},
			{wire.OpGet, "loop", "", invalid},
			{wire.OpGet, "fifo", "", invalid},
			{wire.OpPut, "d", "", invalid},
			{wire.OpPut, "d/f/x", "", invalid},
			{wire.OpMove, "d", "d/e/f", invalid},
			{wire.OpMkdir, "d/f", "", invalid},
			{wire.OpRemove, ".", "", invalid},
			{wire.OpRemove, "/workspace", "", invalid},
			{wire.OpGet, "big/sparse", "", wire.CodeTooLarge},
			{wire.OpGet, "big", "", wire.CodeTooLarge},
			{wire.OpGet, "no", "", wire.CodeNotFound},
			{wire.OpList, "no", "", wire.CodeNotFound},
			{wire.OpStat, "no", "", wire.CodeNotFound},
			{wire.OpRemove, "no", "", wire.CodeNotFound},
			{wire.OpMove, "no", "x", wire.CodeNotFound},
		} {
			o := r.Do(hosttest.Job(wire.ExecutionRequest{Op: c.op, Path: c.path, To: c.to, File: describe(nil, 0o644)}))
			if o.Status != wire.StatusRefused || o.Error.Code != c.want || o.Stdout != "" {
				t.Errorf("%s %s %s: %v, want %s", c.op, c.path, c.to, o, c.want)
			}
		}
	})
}
