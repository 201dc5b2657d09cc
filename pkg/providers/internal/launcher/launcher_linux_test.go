package launcher

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/pkg/process"
)

const waitTimeout = 30 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func ownLauncher(t *testing.T) *launcher {
	l := newLauncher(waitTimeout)
	t.Cleanup(func() {
		if l.current != nil {
			l.discard(l.current)
		}
	})
	return l
}

// A shell runs what it is sent on stdin.
type shell struct {
	*Process
	output *os.File
}

func startShell(t *testing.T, l *launcher, files ...*os.File) shell {
	t.Helper()
	output, theirs, err := os.Pipe()
	must(t, err)
	defer theirs.Close()
	p, err := l.start(t.Context(), Command{Path: "/bin/sh", Args: []string{"sh"}, Env: []string{"PATH=/usr/bin:/bin"}, Stderr: theirs, Files: files})
	must(t, err)
	t.Cleanup(func() {
		p.Close()
		output.Close()
	})
	return shell{p, output}
}

func (s shell) want(t *testing.T, script, want string) {
	t.Helper()
	_, err := io.WriteString(s.Stdin, "exec >&2; "+script)
	must(t, errors.Join(err, s.Stdin.Close(), s.output.SetDeadline(time.Now().Add(waitTimeout))))
	if got, err := io.ReadAll(s.output); err != nil || string(got) != want {
		t.Errorf("%s printed %q (%v), want %q", script, got, err, want)
	}
}

func awaitEnd(t *testing.T, id process.Identity) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	must(t, id.Wait(ctx))
}

func TestStart_GivesEachOfABurstItsOwnProcessAndStatus(t *testing.T) {
	t.Parallel()
	l := ownLauncher(t)
	var burst conc.WaitGroup
	for code := range 3 * maxStarts {
		burst.Go(func() {
			s := startShell(t, l)
			s.want(t, fmt.Sprint("echo $$ $PPID $PWD; exit ", code), fmt.Sprintln(s.Pid, l.pid(), "/"))
			if status, err := s.Status(); err != nil || status.ExitStatus() != code {
				t.Errorf("exit status %d (%v), want %d", status.ExitStatus(), err, code)
			}
			if left, _ := process.Identify(s.Pid); left == s.Identity {
				t.Error("the process has not been reaped")
			}
		})
	}
	burst.Wait()
}

func TestStart_PassesMoreFilesThanOneMessageHolds(t *testing.T) {
	t.Parallel()
	null, err := os.Open(os.DevNull)
	must(t, err)
	defer null.Close()
	last, err := os.Open("/dev/zero")
	must(t, err)
	defer last.Close()
	for _, count := range []int{filesPerMessage - 3, filesPerMessage - 2, 2 * filesPerMessage} {
		var files []*os.File
		for range count - 1 {
			files = append(files, null)
		}
		s := startShell(t, ownLauncher(t), append(files, last)...)
		s.want(t, fmt.Sprintf("cd /proc/$$/fd; readlink %d %d %d", count+1, count+2, count+3), "/dev/null\n/dev/zero\n")
	}
}

func TestStart_SaysWhyAProgramCannotRun(t *testing.T) {
	t.Parallel()
	l := ownLauncher(t)
	startShell(t, l)
	before := l.pid()
	_, err := l.start(t.Context(), Command{Path: "/absent", Args: []string{"absent"}, Stderr: os.Stderr})
	if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "/absent") || l.pid() != before {
		t.Errorf("got %v from launcher %d, want a missing /absent from %d", err, l.pid(), before)
	}
}

func TestStart_ReplacesALauncherThatIsLost(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			l := ownLauncher(t)
			earlier := startShell(t, l)
			lost, err := process.Identify(l.pid())
			must(t, err)
			must(t, syscall.Kill(lost.Pid, signal))
			if signal == syscall.SIGSTOP {
				for l.timeout = 100 * time.Millisecond; l.pid() == lost.Pid; { // a busy machine may time the next one out too
					if p, err := l.start(t.Context(), Command{Path: "/bin/true", Args: []string{"true"}, Stderr: os.Stderr}); err == nil {
						p.Close()
					}
				}
				l.timeout = waitTimeout
			}
			startShell(t, l).want(t, "echo new", "new\n")
			awaitEnd(t, lost)
			earlier.want(t, "echo unharmed", "unharmed\n")
		})
	}
}

// Starts that are given up in time blame no launcher, but each leaves a message in its socket.
func TestStart_ReplacesALauncherWhoseSocketIsFull(t *testing.T) {
	t.Parallel()
	deaf, theirs, err := connect()
	must(t, err)
	defer theirs.Close()
	defer deaf.Close()
	must(t, deaf.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
	for err == nil {
		_, err = deaf.Write(make([]byte, 4096))
	}
	must(t, deaf.SetWriteDeadline(time.Time{}))
	defer time.AfterFunc(waitTimeout, func() { deaf.Close() }).Stop()

	_, err = Command{Stderr: os.Stderr}.startFrom(t.Context(), deaf, time.Now().Add(10*time.Millisecond))
	if !errors.Is(err, errLost) || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v, want the launcher lost at the deadline", err)
	}
}

func TestStart_EndsWithItsContextAndKeepsTheLauncher(t *testing.T) {
	t.Parallel()
	l := ownLauncher(t)
	startShell(t, l)
	before := l.pid()
	ctx, cancel := context.WithCancel(t.Context())
	must(t, syscall.Kill(before, syscall.SIGSTOP))
	for stat := ""; !strings.Contains(stat, ") T "); time.Sleep(time.Millisecond) {
		data, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", before))
		must(t, err)
		stat = string(data)
	}
	time.AfterFunc(20*time.Millisecond, cancel)
	_, err := l.start(ctx, Command{Path: "/bin/true", Args: []string{"true"}, Stderr: os.Stderr})
	must(t, syscall.Kill(before, syscall.SIGCONT))
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want %v", err, context.Canceled)
	}
	startShell(t, l).want(t, "echo $PPID", fmt.Sprintln(before))
}

func TestLauncher_HasNothingOfItsWorkerAndEndsWithIt(t *testing.T) {
	t.Parallel()
	const variable, secret = "SANDYARD_TEST_SECRET", "swordfish"
	if os.Getenv(variable) != "" {
		startShell(t, resident)
		fmt.Println(Pid())
		_, _ = io.Copy(io.Discard, os.Stdin) // until it is killed
		return
	}
	leaked, err := os.Create(filepath.Join(t.TempDir(), secret))
	must(t, err)
	defer leaked.Close()
	worker := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$", secret)
	worker.Env, worker.ExtraFiles, worker.Stderr = []string{variable + "=" + secret}, []*os.File{leaked}, leaked
	_, err = worker.StdinPipe()
	must(t, err)
	said, err := worker.StdoutPipe()
	must(t, err)
	must(t, worker.Start())
	var pid int
	_, err = fmt.Fscanln(bufio.NewReader(said), &pid)
	must(t, err)
	id, err := process.Identify(pid)
	must(t, err)

	held, err := exec.Command("sh", "-c", fmt.Sprintf("cd /proc/%d && cat cmdline environ && { readlink fd/*; true; }", pid)).Output()
	if err != nil || !strings.Contains(string(held), "socket:") || strings.Contains(string(held), secret) {
		t.Errorf("the launcher holds %q (%v), want its socket and no secret", held, err)
	}
	must(t, worker.Process.Kill())
	_ = worker.Wait()
	awaitEnd(t, id)
}
