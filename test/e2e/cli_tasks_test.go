package e2e

import (
	"os"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestTasks(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")

	subtest(t, f, "ADetachedJobTakesItsTurnAndKeepsItsResult", func(t *testing.T, sh shell) {
		release := sh.hold()
		task := sh.detach("echo out; echo err >&2; exit 3")
		f.Submit(t, "result", task).Want(123, "").WantInStderr("pending")
		wantEqual(t, "status", parse[printedResult](t, f.Submit(t, "result", "--json", task).WantStatus(123).Stdout).Status, wire.StatusPending)
		waiter := sh.start(nil, nil, "result", "--wait", task)
		release()

		wantEqual(t, "stderr", waiter.Wait().Want(3, "out\n").Stderr, "err\n")
		f.Submit(t, "result", task).Want(3, "out\n")
		f.Submit(t, "result", "--follow", task).Want(3, "out\n")
		f.Submit(t, "result", "--wait", "--json", task).WantStatus(3).WantInStdout(`"stdout":"out\n"`, task)
	})
	subtest(t, f, "CancelKillsARunningJobAndKeepsItsOutput", func(t *testing.T, sh shell) {
		task := sh.detach("echo started; sleep 300")
		follower := sh.start(nil, nil, "result", "--follow", task)
		follower.Await("started")
		f.Submit(t, "cancel", task).Want(0, "").WantInStderr("cancelled")
		follower.Wait().Want(130, "started\n")
		f.Submit(t, "result", "--json", task).WantStatus(130).WantInStdout(`"status":"cancelled"`, `"stdout":"started\n"`)
	})
	subtest(t, f, "CancelWithdrawsAWaitingJobAndNoOther", func(t *testing.T, sh shell) {
		release := sh.hold()
		task := sh.detach("touch withdrawn")
		sh.detach("touch next")
		f.Submit(t, "cancel", "--json", task).WantStatus(0).WantInStdout(`"status":"cancelled"`)
		release()
		sh.run("ls").Want(0, "next\n")
	})
	subtest(t, f, "CancelLeavesAFinishedJobAsItIs", func(t *testing.T, sh shell) {
		task := parse[printedResult](t, sh.with("--json").run("echo done").Stdout).Task
		f.Submit(t, "cancel", task).WantStatus(0).WantInStderr("ended already")
		f.Submit(t, "result", task).Want(0, "done\n")
	})
	subtest(t, f, "CtrlCOfAFollowerLeavesTheJob", func(t *testing.T, sh shell) {
		task := sh.detach("echo started; sleep 300")
		follower := sh.start(nil, nil, "result", "--follow", task)
		follower.Await("started")
		follower.Signal(os.Interrupt)
		follower.Wait().WantStatus(130)
		f.Submit(t, "result", task).WantStatus(123).WantInStderr("pending")
	})
	subtest(t, f, "ADetachedListingIsPrintedAsOne", func(t *testing.T, sh shell) {
		sh.run("touch f").WantStatus(0)
		task := sh.submit("ls", "--detach").WantStatus(0).Stdout
		f.Submit(t, "result", "--wait", task).WantStatus(0).WantInStdout("f")
	})
	subtest(t, f, "AnIDRunsOnceInItsSession", func(t *testing.T, sh shell) {
		const command = "echo x >> tally; cat tally; exit 4"
		once := sh.with("--id", "once")
		once.run(command).Want(4, "x\n")
		once.run(command).Want(4, "x\n")
		wantContains(t, once.wantRefusal(wire.CodeIDConflict, "run", "touch other"), "once")
		once.wantRefusal(wire.CodeIDConflict, "run", "--env", "A=1", command)
		sh.run("ls; cat tally").Want(0, "tally\nx\n")
		once.with("--session", t.Name()+" elsewhere").run("echo new").Want(0, "new\n")
	})
	subtest(t, f, "AConflictingIDNeitherReadsNorCancelsTheFirstJob", func(t *testing.T, sh shell) {
		first := sh.with("--id", "once").detach("echo started; sleep 300")
		sh.start(nil, nil, "result", "--follow", first).Await("started")
		sh.with("--id", "once").wantRefusal(wire.CodeIDConflict, "run", "true")
		second := sh.with("--id", "once").detach("true")
		sh.wantRefusal(wire.CodeIDConflict, "result", second)
		f.Submit(t, "cancel", second)
		f.Submit(t, "result", first).WantStatus(123).WantInStderr("pending")
	})
	subtest(t, f, "AJobThatCannotStartInTimeExpires", func(_ *testing.T, sh shell) {
		release := sh.hold()
		sh.wantRefusal(wire.CodeExpired, "run", "--start-within", "1s", "touch late")
		release()
		sh.run("ls").Want(0, "")
	})
	subtest(t, f, "RefusesWhatIsNotATask", func(_ *testing.T, sh shell) {
		task := sh.detach("true")
		for _, bad := range []string{"", "nope", task[:20]} {
			sh.wantRefusal(wire.CodeInvalidRequest, "result", bad)
			sh.wantRefusal(wire.CodeInvalidRequest, "cancel", bad)
		}
		sh.wantRefusal(wire.CodeInvalidRequest, "result", "--wait", "--follow", task)
	})
}

func TestRetrySafe_DecidesWhetherALostJobRunsAgain(t *testing.T) {
	t.Parallel()
	const command = "echo x >> tally; if mkdir first 2>/dev/null; then echo started; sleep 300; fi"
	for flag, want := range map[string]struct {
		status wire.Status
		tally  string
	}{"--retry-safe=false": {wire.StatusInterrupted, "x\n"}, "--retry-safe": {wire.StatusCompleted, "x\nx\n"}} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			sh := newShell(t, newFleet(t, ""))
			task := sh.with(flag).detach(command)
			sh.start(nil, nil, "result", "--follow", task).Await("started")
			check(t, recordedGuests(t, sh.fleet, "local")[0].Kill(t.Context()))
			wantEqual(t, "status", parse[printedResult](t, sh.submit("result", "--wait", "--json", task).Stdout).Status, want.status)
			sh.run("cat tally").Want(0, want.tally)
		})
	}
}
