package e2e

import (
	"context"
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A stalledFile is all zeros. Its second reading, which is the one that is sent, stops halfway until stalled is closed.
type stalledFile struct {
	stalled <-chan struct{}
	read    int64
}

const stalledSize = 8 << 20

func (f *stalledFile) ReadAt(p []byte, _ int64) (int, error) {
	if f.read += int64(len(p)); f.read > stalledSize*3/2 {
		<-f.stalled
	}
	clear(p)
	return len(p), nil
}

func TestPaths(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")

	subtest(t, f, "TheHomeAndTmpNeedNoFlag", func(t *testing.T, sh shell) {
		up, down := t.TempDir(), t.TempDir()
		file := writeFile(t, up, "f", "t\n")
		for _, remote := range []string{"~/.toolrc", "~", "/tmp/", "./~/", "../tmp/new/g"} {
			sh.submit("put", file, remote).Want(0, "")
		}
		sh.submit("put", up, "/dev/shm").Want(0, "")
		sh.run("cat ~/.toolrc ~/f /tmp/f ./~/f /tmp/new/g /dev/shm/f; ls -A . /dev/shm").Want(0, "t\nt\nt\nt\nt\nt\n.:\n~\n\n/dev/shm:\nf\n")
		sh.submit("get", "/tmp/new", down).Want(0, "")
		wantEqual(t, "the file", readFile(t, down, "g"), "t\n")
		sh.feed(`{"op":"put","path":"~/b","content":"batch"}`+"\n"+`{"op":"mv","path":"~/b","to":"/tmp/b"}`+"\n"+`{"op":"get","path":"/tmp/b"}`, "batch").
			WantStatus(0).WantInStdout(`"stdout":"batch"`)
	})
	subtest(t, f, "WhatCannotGoIsNotEmptied", func(_ *testing.T, sh shell) {
		sh.run("touch f ~/f /tmp/f /dev/shm/f").WantStatus(0)
		for _, folder := range []string{"/", "/home", "~", "/tmp", "/dev/shm", "/proc/self/root/workspace"} {
			sh.wantRefusal(wire.CodeInvalidRequest, "rm", folder)
			sh.wantRefusal(wire.CodeInvalidRequest, "mv", folder, "taken")
		}
		sh.run("ls -A; cat ~/f /tmp/f /dev/shm/f").Want(0, "f\n")
	})
	subtest(t, f, "ACancelledPutLeavesNothing", func(t *testing.T, sh shell) {
		ctx, stop := context.WithTimeout(t.Context(), providertest.Patience)
		defer stop()
		c, content := f.Client(t), io.NewSectionReader(&stalledFile{stalled: ctx.Done()}, 0, stalledSize)
		result := cancelAfter(ctx, t, c, client.WriteFrom("~/new/f", content, 0o644), `until [ -s ~/.sandyard-staging-*/upload ]; do sleep 0.01; done`)
		wantEqual(t, "the status", result.Status, wire.StatusCancelled)
		sh.run("ls -A; ls -A ~ | grep -e staging -e new").Want(1, "")
	})
	subtest(t, f, "ANameInLatin1IsListedAndTaken", func(t *testing.T, sh shell) {
		down := t.TempDir()
		sh.run(`printf a > "$(printf 'caf\350')"; printf b > "$(printf 'caf\351')"`).WantStatus(0)
		sh.submit("ls").Want(0, `caf\xe8`+"\n"+`caf\xe9`+"\n")
		sh.submit("get", "caf\xe9", down).Want(0, "")
		wantEqual(t, "the file", readFile(t, down, "caf\xe9"), "b")
		sh.submit("mv", `caf\xe8`, "plain").Want(0, "")
		sh.submit("rm", "caf\xe9").Want(0, "")
		sh.submit("ls").Want(0, "plain\n")
	})
	subtest(t, f, "APutSaysWhatItLeavesOut", func(t *testing.T, sh shell) {
		up := t.TempDir()
		check(t, syscall.Mkfifo(up+"/fifo", 0o600))
		sh.submit("put", up, "d").Want(0, "").WantInStderr("special_files_skipped")
	})
	subtest(t, f, "AHardLinkWidensNoMode", func(t *testing.T, sh shell) {
		down := t.TempDir()
		check(t, os.Chmod(writeFile(t, down, "b", "old"), 0o600))
		sh.run("mkdir d; echo new > d/a; chmod 700 d/a; ln d/a d/b").WantStatus(0)
		sh.submit("get", "--force", "d", down).Want(0, "")
		leaves := leavesOf(t, down)
		wantEqual(t, "the modes", []os.FileMode{leaves["a"].mode, leaves["b"].mode}, []os.FileMode{0o700, 0o600})
	})
}
