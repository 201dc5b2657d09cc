package e2e

import (
	"syscall"
	"testing"
	"time"
)

func TestResult_OutlastsItsOwnSuspension(t *testing.T) {
	t.Parallel()
	const slowestPoll, patience = 2 * time.Second, 20 * time.Second
	f := startedFleet(t, "")
	sh := newShell(t, f)
	task := sh.detach("echo started; until [ -e go ]; do sleep 0.05; done; echo finished")
	reader := sh.start(nil, nil, "result", "--follow", task)
	reader.Await("started")

	// The reader is stopped while it waits for an answer that never comes.
	check(t, syscall.Kill(f.WorkerPID(), syscall.SIGSTOP))
	time.Sleep(slowestPoll)
	reader.Signal(syscall.SIGSTOP)
	f.KillWorker(t)
	sh.submit("shell", "--", "touch", "go").WantStatus(0)
	time.Sleep(patience)
	reader.Signal(syscall.SIGCONT)
	reader.Wait().Want(0, "started\nfinished\n")
}
