package host_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func lines(n int) []byte {
	var text []byte
	for i := range n {
		text = fmt.Appendln(text, i+1)
	}
	return text
}

func TestRun_IsIdempotentUntilALaterJobStarts(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		job := hosttest.Command("echo x >> tally; echo out; echo err >&2; exit 3")
		first := r.Do(job)
		if first.Code != 3 || first.Stdout != "out\n" || first.Stderr != "err\n" {
			t.Fatalf("first run: %v", first)
		}
		r.restart(providers.Ref{Existing: true})
		if again := r.Do(job); !reflect.DeepEqual(again, first) {
			t.Errorf("second run: %v, want %v", again, first)
		}
		r.Want("cat tally", "x\n")
		if _, err := r.Run(t.Context(), job); !errors.Is(err, providers.ErrForgotten) {
			t.Errorf("third run: error = %v, want %v", err, providers.ErrForgotten)
		}
	})
}

func TestRun_GoesOnAtFullSpeedWithNoWorker(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		job := hosttest.Command("seq 500000; touch done")
		r.Abandon(job)
		r.awaitFile("done")

		r.restart(providers.Ref{Existing: true, Generation: 1})
		got, want := process.NewCapture(wire.MaxOutputBytes), process.NewCapture(wire.MaxOutputBytes)
		job.Stdout = got
		r.OK(job)
		_, _ = want.WriteAt(lines(500000), 0)
		if !reflect.DeepEqual(got.Output(), want.Output()) {
			t.Errorf("a late worker got %d bytes with %d dropped, want %d with %d", got.Size(), got.Output().Dropped, want.Size(), want.Output().Dropped)
		}
	})
}

func TestRun_LosesNoOutputOfAnAttachedWorker(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		o, want := r.Do(hosttest.Command("seq 300000 >&2 & seq 300000; wait")), string(lines(300000))
		if o.Stdout != want || o.Stderr != want {
			t.Errorf("got %d and %d bytes, want %d of each", len(o.Stdout), len(o.Stderr), len(want))
		}
	})
}

// lifeline returns shell code to begin a command with, and a wait for the end of all of that command's processes.
func (r *rig) lifeline() (hold string, awaitEnd func()) {
	name := strings.TrimSpace(r.OK(hosttest.Command("mkfifo fifo$$; echo fifo$$")))
	fd, err := syscall.Open(r.path(name), syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, syscall.Close(fd)) })
	return "exec 9> " + name + "; ", func() {
		hosttest.Eventually(r.t, "the job's processes to end", func() bool {
			_, err := syscall.Read(fd, make([]byte, 1)) // it fails while the pipe has a writer
			return err == nil
		})
	}
}

func TestRun_TimesOutWithNoWorker(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		hold, awaitEnd := r.lifeline()
		job := hosttest.Command(hold + "echo go; sleep 600")
		job.Timeout = time.Second
		r.Abandon(job)
		awaitEnd()
		r.restart(providers.Ref{Existing: true})
		job.Timeout = time.Hour
		if o := r.Do(job); o.Status != wire.StatusTimedOut || o.Stdout != "go\n" {
			t.Errorf("got %v, want timed_out with the output so far", o)
		}
	})
}

func TestRun_ASlowWorkerDelaysNoKillAndChangesNoOutcome(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		for command, want := range map[string]wire.Status{
			"yes": wire.StatusTimedOut,
			// More than the stream's window, and less than all the buffers together.
			"head -c 380000 /dev/zero": wire.StatusCompleted,
		} {
			hold, awaitEnd := r.lifeline()
			job := hosttest.Command(hold + command)
			job.Timeout = time.Second
			// The worker takes nothing until the job has ended, and its timeout has passed.
			job.Stdout = hosttest.OnOutput(func() {
				timedOut := time.After(job.Timeout)
				awaitEnd()
				<-timedOut
			})
			if o := r.Do(job); o.Status != want {
				t.Errorf("%s: %v, want %s", command, o, want)
			}
		}
	})
}

func TestRun_CancelOvertakesUnreadInput(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		job := hosttest.Job(wire.ExecutionRequest{Op: wire.OpRun, Command: "dd bs=1 count=1 >/dev/null 2>&1; echo go; sleep 600", Input: make([]byte, 8<<20)})
		cancel := make(chan struct{})
		job.Cancel, job.Stdout = cancel, hosttest.OnOutput(func() { close(cancel) })
		if o := r.Do(job); o.Status != wire.StatusCancelled || o.Unstarted {
			t.Errorf("got %v, want cancelled after starting", o)
		}
	})
}

func TestRun_AJobCancelledBeforehandNeverStarts(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		job, cancel := hosttest.Command("touch ran"), make(chan struct{})
		close(cancel)
		for _, job.Cancel = range []chan struct{}{cancel, nil} {
			if o := r.Do(job); o.Status != wire.StatusCancelled || !o.Unstarted || r.exists("ran") {
				t.Errorf("got %v, want cancelled and unstarted", o)
			}
		}
	})
}

func TestRun_ResumesInputWhereTheJobGotTo(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		data := make([]byte, 3<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		job := hosttest.Command("dd bs=1 count=1000 of=copy 2>/dev/null; echo go; " + waitFor("resume") + "cat >> copy")
		job.Input = func(int64) io.ReadCloser {
			return io.NopCloser(io.MultiReader(bytes.NewReader(data[:1<<20]), iotest.ErrReader(io.ErrUnexpectedEOF)))
		}
		r.Abandon(job)

		r.restart(providers.Ref{Existing: true})
		job.Input = func(offset int64) io.ReadCloser {
			if offset < 1000 {
				t.Errorf("input resumed at %d, want 1000 or more", offset)
			}
			r.touch("resume")
			return io.NopCloser(bytes.NewReader(data[offset:]))
		}
		r.OK(job)
		if got, _ := os.ReadFile(r.path("copy")); !bytes.Equal(got, data) {
			t.Errorf("the job read %d bytes that differ from the %d sent", len(got), len(data))
		}
	})
}

func TestRun_AnInputErrorIsNotAnEndOfFile(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		job := hosttest.Command("cat")
		job.Timeout = 300 * time.Millisecond
		job.Input = func(int64) io.ReadCloser { return io.NopCloser(iotest.ErrReader(io.ErrClosedPipe)) }
		if o := r.Do(job); o.Status != wire.StatusTimedOut {
			t.Errorf("got %v, want timed_out", o)
		}
	})
}

func TestRun_LettingGoLeavesTheConnectionUsable(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		job := hosttest.Command("echo go; " + waitFor("end") + "echo end")
		reader, _ := io.Pipe()
		job.Input = func(int64) io.ReadCloser { return reader }
		ctx, cancel := context.WithCancel(t.Context())
		job.Stdout = hosttest.OnOutput(cancel)
		if _, err := r.Run(ctx, job); !errors.Is(err, context.Canceled) {
			t.Fatalf("Run error = %v, want %v", err, context.Canceled)
		}
		r.touch("end")
		job.Stdout = nil
		if got := r.OK(job); got != "go\nend\n" {
			t.Errorf("stdout = %q, want both lines", got)
		}
	})
}

func TestRun_ABackgroundChildKeepsItsPipe(t *testing.T) {
	onEach(t, func(_ *testing.T, r *rig) {
		r.Want("("+waitFor("go")+"seq 100000 && touch survived) & echo up", "up\n")
		r.Want("touch go", "")
		r.awaitFile("survived")
	})
}

func TestRun_TakesLongSourceAndLeavesStdinFree(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.OK(hosttest.Command(`echo 'word = "hi"' > near.py; echo 'exports.word = "hi"' > near.js`))
		for _, c := range []struct{ language, comment, code string }{
			{"", "#", `echo hi "$(cat)"`},
			{"bash", "#", `echo hi "$(cat)"`},
			{"python", "#", `import near; print(near.word, input()) if __name__ == "__main__" else 0`},
			{"node", "//", `import("./near.js").then(() => console.log(require("./near").word, require("fs").readFileSync(0, "utf8")))`},
		} {
			if c.language == "node" {
				r.Require("node")
			}
			for _, padding := range []int{0, wire.MaxSourceBytes - 200} {
				source := c.comment + strings.Repeat("x", padding) + "\n" + c.code
				request := wire.ExecutionRequest{Op: wire.OpCode, Language: c.language, Code: source, Input: []byte("there")}
				if c.language == "" {
					request = wire.ExecutionRequest{Op: wire.OpRun, Command: source, Input: request.Input}
				}
				if o := r.Do(hosttest.Job(request)); o.Stdout != "hi there\n" {
					t.Errorf("%q with %d bytes of padding: %v", c.language, padding, o)
				}
			}
		}
	})
}

func TestRun_PythonTracebacksShowOnlyTheCode(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		o := r.Do(hosttest.Job(wire.ExecutionRequest{Op: wire.OpCode, Language: "python", Code: "x = 1\nraise ValueError(x)"}))
		want := regexp.MustCompile(`^Traceback \(most recent call last\):\n  File "/.*/sandyard_code.py", line 2, in <module>\n    raise ValueError\(x\)\nValueError: 1\n$`)
		if o.Code != 1 || !want.MatchString(o.Stderr) {
			t.Errorf("got %v, want exit 1 and %q", o, want)
		}
	})
}

func TestRun_SaysWhatIsMissing(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.Want("touch plain; mkdir sub; chmod 0 .", "")
		for program, want := range map[string]int{"nope": 127, "./nope": 127, "./plain": 126} {
			o := r.Do(hosttest.Job(wire.ExecutionRequest{Op: wire.OpRun, Argv: []string{program}}))
			if o.Status != wire.StatusCompleted || o.Code != want || !strings.Contains(o.Stderr, program) {
				t.Errorf("%s: %v, want exit %d naming it", program, o, want)
			}
		}
		for _, cwd := range []string{"nope", "plain", "/workspace/nope"} {
			o := r.Do(hosttest.Job(wire.ExecutionRequest{Op: wire.OpRun, Command: "true", Cwd: cwd}))
			if o.Status != wire.StatusRefused || o.Error.Code != wire.CodeInvalidRequest || !strings.Contains(o.Error.Message, cwd) {
				t.Errorf("cwd %s: %v, want invalid_request naming it", cwd, o)
			}
		}
		if got := r.OK(hosttest.Job(wire.ExecutionRequest{Op: wire.OpRun, Command: "basename $PWD", Cwd: "/workspace/sub"})); got != "sub\n" {
			t.Errorf("started in %q, want sub", got)
		}
	})
}

func TestRun_LayersTheEnvironment(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.settings.Env, r.settings.Path = map[string]string{"A": "profile", "B": "profile", "LANG": "C"}, []string{"/usr/share"}
		r.restart(providers.Ref{})
		job := hosttest.Job(wire.ExecutionRequest{Op: wire.OpRun, Command: `echo $A $B $LANG ${PATH%%:*}`, Env: map[string]string{"B": "request"}})
		if got, want := r.OK(job), "profile request C /usr/share\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
