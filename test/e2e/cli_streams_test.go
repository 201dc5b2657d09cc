package e2e

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// counted returns what seq prints, in which any loss or repeat shows.
func counted(last int) string {
	var lines []byte
	for n := range int64(last) {
		lines = append(strconv.AppendInt(lines, n+1, 10), '\n')
	}
	return string(lines)
}

// startPiped returns once a command's first byte has come, with a reader of all of its stdout.
func startPiped(sh shell, command string) (*providertest.Process, io.Reader, *os.File) {
	sh.t.Helper()
	r, w := newPipe(sh.t)
	p := sh.start(nil, w, "run", command)
	w.Close()
	check(sh.t, r.SetReadDeadline(time.Now().Add(providertest.Patience)))
	first := make([]byte, 1)
	_, err := r.Read(first)
	check(sh.t, err)
	return p, io.MultiReader(bytes.NewReader(first), r), r
}

func TestLiveOutput(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")

	subtest(t, f, "IsExactFarBeyondTheCap", func(t *testing.T, sh shell) {
		stderr := sh.run("seq 1000000 >&2 & seq 4000000; wait").Want(0, counted(4000000)).Stderr
		wantEqual(t, "stderr is exact", stderr == counted(1000000), true)
	})
	subtest(t, f, "WaitsForASlowReader", func(t *testing.T, sh shell) {
		p, stdout, _ := startPiped(sh, "seq 3000000; touch finished")
		// A reader that is suspended later shows when the worker's time for silence has passed.
		other := sh.with("--session", t.Name()+" suspended")
		suspended, _, _ := startPiped(other, "seq 3000000")
		suspended.Signal(syscall.SIGSTOP)
		other.run("true").WantStatus(0)
		sh.submit("shell", "--", "test", "-e", "finished").WantStatus(1)

		got, err := io.ReadAll(stdout)
		check(t, err)
		wantEqual(t, "stderr", p.Wait().WantStatus(0).Stderr, "")
		wantEqual(t, "stdout is exact", string(got) == counted(3000000), true)
	})
	subtest(t, f, "DoesNotWaitForAReaderThatWasKilled", func(_ *testing.T, sh shell) {
		p, _, _ := startPiped(sh, "seq 3000000; touch finished")
		p.Signal(syscall.SIGKILL)
		sh.run("ls").Want(0, "finished\n")
	})
	subtest(t, f, "ComesWholeToAReaderThatWasSuspended", func(t *testing.T, sh shell) {
		p, stdout, _ := startPiped(sh, "seq 3000000; touch finished")
		p.Signal(syscall.SIGSTOP)
		sh.run("ls").Want(0, "finished\n")
		p.Signal(syscall.SIGCONT)
		got, err := io.ReadAll(stdout)
		check(t, err)
		wantEqual(t, "stderr", p.Wait().WantStatus(0).Stderr, "")
		wantEqual(t, "stdout is exact", string(got) == counted(3000000), true)
	})
	subtest(t, f, "ABrokenPipeEndsTheJobQuietly", func(t *testing.T, sh shell) {
		p, _, pipe := startPiped(sh, "yes")
		pipe.Close()
		wantEqual(t, "stderr", p.Wait().WantStatus(141).Stderr, "")
		sh.run("echo free").Want(0, "free\n")
	})
}

func TestStdin(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")

	subtest(t, f, "IsSentAsItComes", func(_ *testing.T, sh shell) {
		stdin, feed := newPipe(sh.t)
		p := sh.start(stdin, nil, "run", "--stdin", "cat")
		for _, line := range []string{"one\n", "two\n"} {
			fmt.Fprint(feed, line)
			p.Await(line)
		}
		feed.Close()
		p.Wait().Want(0, "one\ntwo\n")
	})
	subtest(t, f, "IsExactAtAnySize", func(_ *testing.T, sh shell) {
		input := make([]byte, 20<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(input)
		sh.feed(string(input), "run", "--stdin", "cat").Want(0, string(input))
	})
	subtest(t, f, "NeedNotEndForTheJobTo", func(t *testing.T, sh shell) {
		stdin, feed := newPipe(t)
		fmt.Fprintln(feed, "first")
		sh.start(stdin, nil, "run", "--stdin", "head -n 1").Wait().Want(0, "first\n")
		sh.feed(counted(1000000), "run", "--stdin", "head -n 1").Want(0, "1\n")
	})
	subtest(t, f, "OfAKilledSenderIsNotTakenForWhole", func(_ *testing.T, sh shell) {
		stdin, feed := newPipe(sh.t)
		p := sh.start(stdin, nil, "run", "--stdin", "cat && touch whole")
		fmt.Fprint(feed, "part")
		p.Await("part")
		p.Signal(syscall.SIGKILL)
		sh.run("ls").Want(0, "")
	})
	subtest(t, f, "OfADetachedJobMustFitInTheRequest", func(_ *testing.T, sh shell) {
		task := sh.feed("short", "run", "--detach", "--stdin", "cat").WantStatus(0).Stdout
		sh.submit("result", "--wait", task).Want(0, "short")
		sh.feed(counted(100000), "run", "--detach", "--stdin", "cat").Want(125, "").WantInStderr(string(wire.CodeTooLarge), "128 KiB")
	})
}
