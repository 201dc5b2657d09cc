package host_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// daemon is shell code that starts an orphan with no environment, in a session
// of its own, which holds a lock on a file for as long as it lives.
func daemon(lock string) string {
	return "(env -i setsid sh -c '(flock " + lock + " sh -c \"touch " + lock + ".held; exec sleep 600\" &)' &); " + waitFor(lock+".held")
}

func (r *rig) wantAlive(lock string, want bool) {
	r.t.Helper()
	f, err := os.Open(r.path(lock))
	must(r.t, err)
	defer f.Close()
	if got := errors.Is(syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK); got != want {
		r.t.Errorf("%s is alive: %v, want %v", lock, got, want)
	}
}

func TestRun_KillsExactlyTheJobsOwnProcesses(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.OK(hosttest.Command(daemon("earlier") + "(" + waitFor("begun") + daemon("meanwhile") + ") &"))

		job := hosttest.Command("touch begun; " + daemon("own") + "(ulimit -x 7; " + daemon("defaced") + "); " + waitFor("meanwhile.held") + "echo go; sleep 600")
		cancel := make(chan struct{})
		job.Cancel, job.Stdout = cancel, hosttest.OnOutput(func() { close(cancel) })
		if o := r.Do(job); o.Status != wire.StatusCancelled {
			t.Fatalf("got %v, want cancelled", o)
		}
		for lock, want := range map[string]bool{"earlier": true, "meanwhile": true, "own": false, "defaced": false} {
			r.wantAlive(lock, want)
		}
	})
}

func TestRun_KillsAProcessThatKeepsChangingItsPid(t *testing.T) {
	const hopper = `
import fcntl, os, time
fcntl.flock(os.open("hopper", os.O_CREAT), fcntl.LOCK_EX)
if os.fork():
    time.sleep(0.1); print("go"); time.sleep(600)
for _ in range(5000):
    if os.fork():
        os._exit(0)
    os.setsid()
time.sleep(600)
`
	onEach(t, func(_ *testing.T, r *rig) {
		job, cancel := hosttest.Job(wire.ExecutionRequest{Op: wire.OpCode, Language: "python", Code: hopper}), make(chan struct{})
		job.Cancel, job.Stdout = cancel, hosttest.OnOutput(func() { close(cancel) })
		r.Do(job)
		r.wantAlive("hopper", false)
	})
}

func TestStop_LeavesNoProcess(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		for _, signal := range []syscall.Signal{syscall.SIGCONT, syscall.SIGSTOP, syscall.SIGKILL} {
			r.OK(hosttest.Command("rm -f daemon.held; " + daemon("daemon")))
			guest := hosttest.Guest(t, r.settings, r.handle)
			must(t, syscall.Kill(guest.Pid, signal))
			must(t, r.provider.Stop(t.Context(), r.handle))
			r.wantAlive("daemon", false)
			if _, err := os.Stat("/proc/" + strconv.Itoa(guest.Pid)); err == nil {
				t.Errorf("after %v and Stop, the guest is still there", signal)
			}
			r.restart(providers.Ref{})
		}
	})
}

func TestProcesses_NamesOnlyWhatJobsLeftRunning(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		await := func(want ...string) {
			t.Helper()
			hosttest.Eventually(t, fmt.Sprintf("the processes %q", want), func() bool {
				got, err := r.Info().Processes(t.Context())
				must(t, err)
				return slices.Equal(got, want)
			})
		}
		r.OK(hosttest.Job(wire.ExecutionRequest{Op: wire.OpCode, Language: "python", Context: "kept", Code: "x = 1"}))
		await()
		r.Want(`cp "$(command -v sleep)" 'a) server'; exec >/dev/null 2>&1; './a) server' 600 & sleep 600 & (env -i setsid sleep 600 &)`, "")
		await("a) server", "sleep")
	})
}
