package worker_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (r *rig) start(command string) *client.Task {
	r.t.Helper()
	task, _, err := r.client.Start(testfleet.Context(r.t), client.Command(command), client.Options{})
	testfleet.Check(r.t, err)
	return task
}

func (r *rig) awaitCalls(call string, count int) {
	r.t.Helper()
	testfleet.Await(r.t, call, func() bool { return strings.Count(strings.Join(r.puppet.called(), ","), call) >= count })
}

func (r *rig) wantCompletedBy(task *client.Task, node string) {
	r.t.Helper()
	if result, err := task.Wait(testfleet.Context(r.t)); result.Status != wire.StatusCompleted || result.Worker != node {
		r.t.Errorf("got %s and %v from %s, want completed from %s\n%s", result.Status, err, result.Worker, node, &r.log)
	}
}

func TestRunningJobOfAMovableSessionGoesToTheSuccessor(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*rig){
		"stop":  func(r *rig) { r.stop() },
		"drain": func(r *rig) { testfleet.Check(r.t, r.fleet.Admin.Nodes().Drain(r.t.Context(), r.node, true)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "", &puppet{movable: true, collects: true, released: make(chan struct{})})
			running, queued := r.start("wait"), r.start("next")
			r.awaitCalls("run wait", 1)
			successor, _ := r.join("")
			leave(r)
			r.awaitCalls("run wait", 2) // to collect it
			close(r.puppet.released)
			r.wantCompletedBy(running, successor)
			r.wantCompletedBy(queued, successor)
			if calls := r.puppet.called(); slices.Contains(calls, "stop") {
				t.Errorf("the sandbox was stopped: %q", calls)
			}
		})
	}
}

func TestJobThatNoSuccessorCouldCollectIsFinishedFirst(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{movable: true, released: make(chan struct{})})
	running, queued := r.start("wait"), r.start("next")
	r.awaitCalls("run wait", 1)
	successor, _ := r.join("")
	go r.stop()
	testfleet.Await(t, "the hand-over to begin", func() bool { return strings.Contains(r.log.String(), `"event":"hand_over"`) })
	close(r.puppet.released)
	r.wantCompletedBy(running, r.node)
	r.wantCompletedBy(queued, successor)
}

func TestSessionLeavesAnOwnerThatIsTooOldOnlyIfItCanMove(t *testing.T) {
	t.Parallel()
	const installs = "    policy: {package_install: {ecosystems: [node]}}\n"
	for _, movable := range []bool{true, false} {
		r := newRig(t, installs+"worker: {max_protocol: 1}\n", &puppet{movable: movable, collects: true})
		r.wantCompletedBy(r.start("first"), r.node)
		upgraded, _ := r.join(installs)
		if !movable {
			r.want(client.Install("node", "left-pad"), client.Options{}, wire.StatusRefused, wire.CodeUnsupportedProtocol)
		} else if result := r.want(client.Install("node", "left-pad"), client.Options{}, wire.StatusCompleted, ""); result.Worker != upgraded {
			t.Errorf("it ran on %s, want %s", result.Worker, upgraded)
		}
	}
}

func TestHandOverWaitsForTheRestartOfAStuckSandbox(t *testing.T) {
	t.Parallel()
	interrupted := make(chan error, 1)
	r := newRig(t, "", &puppet{stopping: func(ctx context.Context) {
		select {
		case <-ctx.Done():
		case <-time.After(time.Second): // a stop takes a while
		}
		interrupted <- context.Cause(ctx)
	}})
	r.send(client.Command("hang"), client.Options{Timeout: 1})
	r.awaitCalls("run hang", 1)
	r.stop()
	select {
	case err := <-interrupted:
		if err != nil {
			t.Errorf("the stop was cut short by %v", err)
		}
	default:
		t.Error("the sandbox was never stopped")
	}
}
