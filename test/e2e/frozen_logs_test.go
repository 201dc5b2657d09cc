package e2e

import (
	"context"
	"syscall"
	"testing"
)

func TestLogs_AnswersWhileTheGuestIsFrozen(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "profiles: {default: {policy: {timeout: 2s}}}\n")
	sh := newShell(t, f)
	task := sh.background("echo started; sleep 300")
	sh.start(nil, nil, "result", "--follow", task).Await("started")
	guest := recordedGuests(t, f, "local")[0]
	check(t, syscall.Kill(guest.Pid, syscall.SIGSTOP))
	t.Cleanup(func() { _ = guest.Kill(context.Background()) })

	f.Submit(t, "logs", task).Want(125, "").WantInStderr("session_unavailable", "did not answer")
}
