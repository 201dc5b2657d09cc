package e2e

import (
	"context"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestMCP_Tasks(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")

	modelTest(t, f, "a pending one outlives the server", func(t *testing.T, m model) {
		release := newShell(t, f).hold()
		r := m.run("echo done")
		wantEqual(t, "status", r.Status, wire.StatusPending)
		wantContains(t, r.text, "check_sandbox_task", r.Task)
		check(t, m.Close())

		m = newModel(t, f)
		wantEqual(t, "status", m.ok("check_sandbox_task", toolArgs{"task_id": r.Task, "wait_seconds": 0}).Status, wire.StatusPending)
		release()
		wantEqual(t, "stdout", m.await(r.Task).Stdout, "done\n")
	}, "--wait", "50ms")

	modelTest(t, f, "one that is cut short is refused at once", func(_ *testing.T, m model) {
		task := m.run("true").Task
		for cut := 1; cut <= 8; cut++ {
			m.fails("check_sandbox_task", toolArgs{"task_id": task[:len(task)-cut], "wait_seconds": 0}, "not_found", "whole task_id")
		}
	})

	modelTest(t, f, "a pending one shows its output so far", func(t *testing.T, m model) {
		task := m.run("echo begun; sleep 300").Task
		providertest.Eventually(t, "its output", func() bool { return m.ok("check_sandbox_task", toolArgs{"task_id": task}).Stdout == "begun\n" })
		wantEqual(t, "status", m.ok("cancel_sandbox_task", toolArgs{"task_id": task}).Status, wire.StatusCancelled)
	}, "--wait", "50ms")

	modelTest(t, f, "a call reports progress, and cancelling it kills its job", func(t *testing.T, m model) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		params := &sdk.CallToolParams{Name: "run_command", Arguments: toolArgs{"command": "sleep 300"}}
		params.SetProgressToken("mine")
		returned := make(chan error, 1)
		go func() {
			_, err := m.CallTool(ctx, params)
			returned <- err
		}()
		select {
		case p := <-m.progress:
			wantEqual(t, "token", p.ProgressToken, any("mine"))
		case err := <-returned:
			t.Fatalf("the call returned with no progress: %v", err)
		}
		cancel()
		<-returned
		wantEqual(t, "the next job's status", m.run("true").Status, wire.StatusCompleted)
	})

	modelTest(t, f, "a background job is read, written and signalled", func(t *testing.T, m model) {
		task := m.ok("start_background_job", toolArgs{"command": "echo ready; cat; echo closed; exec sleep 300"}).Task
		wantEqual(t, "a job beside it", m.run("echo free").Stdout, "free\n")
		offset := m.awaitOutput(task, 0, "ready\n").StdoutOffset

		check(t, m.Close())
		m = newModel(t, f)
		jobs := m.ok("list_background_jobs", nil).Jobs
		if len(jobs) != 1 || jobs[0].Task != task {
			t.Fatalf("jobs = %+v, want the task %s", jobs, task)
		}
		m.ok("write_background_input", toolArgs{"task_id": task, "input": "hello\n", "close": true})
		wantEqual(t, "new output", m.awaitOutput(task, offset, "closed\n").Stdout, "hello\nclosed\n")
		m.fails("signal_background_job", toolArgs{"task_id": task, "signal": "NOPE"}, "TERM")
		m.ok("signal_background_job", toolArgs{"task_id": task, "signal": "TERM"})
		wantEqual(t, "exit code", m.await(task).ExitCode, 143)
		m.fails("signal_background_job", toolArgs{"task_id": task, "signal": "TERM"}, "check_sandbox_task")
		wantEqual(t, "output after the end", m.awaitOutput(task, offset, "closed\n").Stdout, "hello\nclosed\n")
	})

	modelTest(t, f, "the gap in long output can be read", func(t *testing.T, m model) {
		task := m.ok("start_background_job", toolArgs{"command": "seq -f %07g 0 99999; cat"}).Task
		r := m.awaitOutput(task, 0, "0099999\n")
		wantEqual(t, "offset", r.StdoutOffset, 800000)
		wantContains(t, r.Stdout, "0000767\n\n[... 787712 bytes left out, from offset 6144")
		wantEqual(t, "the middle", m.awaitOutput(task, 400000, "0099999\n").Stdout[:8], "0050000\n")
	})
}
