package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestRestore_NewJobsAreNotTakenForOldOnes(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ changesOwner, workerStays bool }{
		"the worker is restarted":   {},
		"the session changed owner": {changesOwner: true},
		"the worker stays up":       {workerStays: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := rig.NewCluster(t, binDir, 1)
			w := cluster.NewWorker().Start(fleetPlainConfig)
			agent := &rawAgent{t: t, client: cluster.Client()}
			cell := func(code, want string) {
				t.Helper()
				task := agent.start(client.Code("python", code), client.Options{Context: "c"})
				wantEqual(t, code, string(agent.wantResult(task, wire.StatusCompleted, "").Stdout), want)
			}
			background := func(word string) *client.Task {
				t.Helper()
				task := agent.start(client.Command("echo "+word+"; exec sleep 600"), client.Options{Background: true})
				agent.wantOutput("", "echo after "+word, "after "+word+"\n")
				return task
			}
			stop := func(task *client.Task, word string) {
				t.Helper()
				testfleet.Await(t, "the log of "+word, func() bool {
					logs, _, err := task.Logs(testfleet.Context(t), wire.Offsets{})
					check(t, err)
					return len(logs.Stdout) > 0
				})
				check(t, task.Signal(testfleet.Context(t), "TERM"))
				result := agent.wantResult(task, wire.StatusCompleted, "")
				wantEqual(t, "the background job", fmt.Sprint(result.ExitCode, " ", string(result.Stdout)), "143 "+word+"\n")
			}

			cell("kept = 7", "")
			early := background("early")
			restore := cluster.BackUp()
			if c.changesOwner {
				for range 3 {
					w.Signal(syscall.SIGTERM)
					w.Start(fleetPlainConfig)
				}
			}
			for range 3 {
				background("old")
			}
			cell("print('old')", "old\n")

			if !c.workerStays {
				w.Signal(syscall.SIGTERM)
			}
			restore()
			if !c.workerStays {
				w.Start(fleetPlainConfig)
			}
			late := background("late")
			for i := range 4 {
				agent.wantOutput("", fmt.Sprint("echo ", i, " | tee -a tally"), fmt.Sprintln(i))
			}
			cell("print(kept)", "7\n")
			stop(early, "early")

			// The next owner collects a job that was started since, and does not start it again.
			reader := agent.start(client.Command("echo once >> tally; read line; echo $line"), client.Options{Background: true})
			agent.run("", "true")
			w.Signal(syscall.SIGKILL)
			w.Start(fleetPlainConfig)
			stop(late, "late")
			check(t, reader.Write(testfleet.Context(t), []byte("fed\n")))
			wantEqual(t, "the job that was handed over", string(agent.wantResult(reader, wire.StatusCompleted, "").Stdout), "fed\n")
			agent.wantOutput("", "cat tally", "0\n1\n2\n3\nonce\n")
		})
	}
}
