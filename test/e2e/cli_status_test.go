package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestExitStatus(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")

	subtest(t, f, "APendingResultIsNoSuccess", func(_ *testing.T, sh shell) {
		defer sh.hold()()
		task := sh.detach("true")
		sh.submit("result", task).Want(123, "").WantInStderr("pending")
		sh.submit("result", "--json", task).WantStatus(123).WantInStdout(`"status":"pending","exit_code":null`)
		sh.submit("run", "--detach", "--json", "true").WantStatus(0)
	})
	subtest(t, f, "ABatchFailsUnlessEachLineRanToItsEnd", func(_ *testing.T, sh shell) {
		const fails, refused, slow = `{"op":"run","command":"exit 3"}`, `{"op":"install","packages":["x"]}`, `{"op":"run","command":"sleep 300","timeout":"100ms"}`
		for status, batches := range map[int][][]string{
			0:   {{fails}, {`{"op":"run","command":"true","detach":true}`}, {}},
			124: {{slow, fails}},
			125: {{refused, refused}, {`not json`}, {refused, slow, fails}, {`{"op":"stat","path":"missing"}`}},
		} {
			for _, lines := range batches {
				sh.feed(strings.Join(lines, "\n"), "batch").WantStatus(status)
			}
		}
		sh.feed(refused+"\n"+fails, "batch").WantInStderr("1 of 2 lines")
	})
	subtest(t, f, "ABatchFailsIfALineIsCancelledFromElsewhere", func(_ *testing.T, sh shell) {
		task := sh.with("--id", "line").detach("sleep 300")
		sh.submit("cancel", task).WantStatus(0)
		sh.feed(`{"id":"line","op":"run","command":"sleep 300"}`, "batch").WantStatus(130)
	})
	subtest(t, f, "CancelFailsForATaskThatWasRefused", func(_ *testing.T, sh shell) {
		once := sh.with("--id", "once")
		once.run("true").WantStatus(0)
		other := once.detach("false")
		sh.submit("cancel", other).WantStatus(125).WantInStderr("id_conflict")
		sh.submit("cancel", "--json", other).WantStatus(125)
	})
	subtest(t, f, "OutputThatCannotBeWrittenIsAFailure", func(t *testing.T, sh shell) {
		full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
		check(t, err)
		defer full.Close()
		task := sh.detach("echo out")
		sh.submit("result", "--wait", task).WantStatus(0)
		for _, args := range [][]string{{"run", "echo out"}, {"result", task}, {"logs", task}, {"code", "--context", "c", "42"}, {"run", "--detach", "true"}} {
			sh.start(nil, full, args[0], args[1:]...).Wait().WantStatus(125).WantInStderr("local_io", "no space left")
		}
	})
	subtest(t, f, "APurgedResultDoesNotSayThatNothingRan", func(t *testing.T, sh shell) {
		task := parse[printedResult](t, sh.with("--json").run("true").Stdout).Task
		f.Submit(t, "destroy", "--purge", t.Name()).WantStatus(0)
		r := parse[printedResult](t, sh.submit("result", "--json", task).WantStatus(125).Stdout)
		wantEqual(t, "the status and code", []any{r.Status, r.Error.Code}, []any{wire.StatusInterrupted, wire.CodeNotFound})
		wantContains(t, r.Error.Message, "purged", "may have run")
	})
	subtest(t, f, "NorDoesAFleetThatCannotBeAsked", func(t *testing.T, sh shell) {
		task := sh.detach("true")
		cmd := f.Command("submit", "result", "--json", task)
		cmd.Env = append(cmd.Env, "SANDYARD_CREDS="+filepath.Join(t.TempDir(), "missing"))
		providertest.Start(t, cmd).Wait().WantStatus(125).WantInStdout(`"status":"pending"`, `"error":{`)
	})
}

// A write to any broken socket raises SIGPIPE, which says nothing about stdout.
func TestSIGPIPE_CancelsNothingWhileStdoutIsOpen(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")
	const command = "echo started; read -r line; sleep 0.5; echo finished"
	for name, c := range map[string]struct {
		args        []string
		first, rest string
	}{
		"run":   {[]string{"--stdin", "--", command}, "", "\n"},
		"shell": {[]string{"--", "sh", "-c", command}, "", "\n"},
		"batch": {nil, `{"op":"run","command":"echo started"}` + "\n", `{"op":"run","command":"sleep 0.5; echo finished"}` + "\n"},
	} {
		subtest(t, f, name, func(t *testing.T, sh shell) {
			stdin, feed := newPipe(t)
			p := sh.start(stdin, nil, name, c.args...)
			fmt.Fprint(feed, c.first)
			p.Await("started")
			p.Signal(syscall.SIGPIPE)
			fmt.Fprint(feed, c.rest)
			feed.Close()
			p.Wait().WantStatus(0).WantInStdout("finished")
		})
	}
}

func TestRun_FinishesThroughRestartsOfNATS(t *testing.T) {
	t.Parallel()
	const runs, restarts = 16, 5
	cluster := rig.NewCluster(t, binDir, 1)
	worker := cluster.NewWorker().Start("worker: {concurrency: 32}\n" + fleetPlainConfig)
	const command = "echo on > word; until [ -e stop ]; do cat word; sleep 0.2; done; echo finished"
	var running []*providertest.Process
	for i := range runs {
		running = append(running, rig.Start(t, cluster.Agent(), filepath.Join(binDir, "submit"), "run", "--session", fmt.Sprint(i), command))
	}
	awaitAll := func(word string) {
		for _, p := range running {
			p.Await(word)
		}
	}
	tellAll := func(name, content string) {
		dirs, err := filepath.Glob(filepath.Join(worker.NodeDir(), "local", "volumes", "*", "workspace"))
		check(t, err)
		for _, dir := range dirs {
			writeFile(t, dir, name, content)
		}
	}
	awaitAll("on")
	for restart := range restarts {
		cluster.Kill(0)
		cluster.Start(0)
		// Each must be connected again, or the outages would add up to more than a client waits.
		word := fmt.Sprintln("restart", restart)
		tellAll("word", word)
		awaitAll(word)
	}
	tellAll("stop", "")
	for _, p := range running {
		p.Wait().WantStatus(0).WantInStdout("finished")
	}
}
