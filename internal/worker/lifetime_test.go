package worker_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const stopsAtOnce = "    idle_timeout: 10ms\n"

func (r *rig) do(action client.Action) *client.Result {
	r.t.Helper()
	return r.want(action, client.Options{}, wire.StatusCompleted, "")
}

func (r *rig) send(action client.Action, o client.Options) *client.Task {
	r.t.Helper()
	task, _, err := r.client.Start(testfleet.Context(r.t), action, o)
	testfleet.Check(r.t, err)
	return task
}

func (r *rig) wait(task *client.Task) *client.Result {
	r.t.Helper()
	result, err := task.Wait(testfleet.Context(r.t))
	if result.Status != wire.StatusCompleted {
		r.t.Fatalf("got %s and %v, want completed\n%s", result.Status, err, &r.log)
	}
	return result
}

func (r *rig) wantNotice(result *client.Result, code wire.NoticeCode, text string) {
	r.t.Helper()
	if !slices.ContainsFunc(result.Notices, func(n wire.Notice) bool { return n.Code == code && strings.Contains(n.Message, text) }) {
		r.t.Errorf("the notices are %v, want %s with %q", result.Notices, code, text)
	}
}

func (r *rig) awaitAudit(what string, matches func(*audit.Record) bool) (found audit.Record) {
	r.t.Helper()
	fleet, err := operator.Connect(r.t.Context(), r.fleet.Operator.Path, func(string) {})
	testfleet.Check(r.t, err)
	defer fleet.Close()
	testfleet.Await(r.t, "the audit record of "+what, func() bool {
		testfleet.Check(r.t, operator.Audit(r.t.Context(), fleet, operator.Search{}, func(record *audit.Record, _ []byte) {
			if matches(record) {
				found = *record
			}
		}))
		return found.Op != ""
	})
	return found
}

func TestExtendDoesNotWaitForAStart(t *testing.T) {
	t.Parallel()
	var slow atomic.Bool
	opened := make(chan struct{})
	r := newRig(t, stopsAtOnce, &puppet{opening: func(ctx context.Context, _ providers.Ref) {
		if slow.Load() {
			select {
			case <-opened:
			case <-ctx.Done():
			}
		}
	}})
	r.do(client.Create(wire.Terms{}, time.Hour))
	r.awaitCalls("stop", 1)
	slow.Store(true)
	waiting := r.start("a")
	r.awaitCalls("open", 2)
	r.do(client.Extend(2 * time.Hour))
	close(opened)
	r.wait(waiting)
}

func TestKeepsInOneBacklogStayInOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{})
	r.do(client.Create(wire.Terms{}, time.Hour))
	r.join("") // it keeps the fleet up, and cannot take the session
	for range 10 {
		r.stop()
		var tasks []*client.Task
		for range 5 {
			tasks = append(tasks, r.send(client.Pause(), client.Options{}), r.send(client.Keep(time.Hour), client.Options{}))
		}
		_, r.stop = r.joinWith("", r.stateDir)
		for _, task := range tasks {
			r.wait(task)
		}
		r.do(client.Command("it is not paused"))
	}
}

func TestBackgroundJobHearsThatItsSandboxIsNew(t *testing.T) {
	t.Parallel()
	for _, handOver := range []bool{false, true} {
		r := newRig(t, stopsAtOnce, &puppet{movable: true, collects: true, released: make(chan struct{})})
		r.do(client.Command("first"))
		r.awaitCalls("stop", 1)
		r.puppet.set(func() { clear(r.puppet.volumes) })
		job := r.send(client.Command("wait"), client.Options{Background: true})
		r.awaitCalls("run wait", 1)
		if handOver {
			r.join(stopsAtOnce)
			r.stop()
			r.awaitCalls("run wait", 2)
		}
		close(r.puppet.released)
		r.wantNotice(r.wait(job), wire.NoticeSandboxRecreated, "")
	}
}

func TestIdleStopNamesTheProcessesThatItEnded(t *testing.T) {
	t.Parallel()
	r := newRig(t, stopsAtOnce, &puppet{processes: []string{"python3 -m http.server"}})
	r.do(client.Command("serve &"))
	r.awaitCalls("stop", 1)
	r.wantNotice(r.do(client.Command("next")), wire.NoticeProcessesEnded, "http.server")
}

func TestExpiryIsToldAndAudited(t *testing.T) {
	t.Parallel()
	r := newRig(t, "    destroy_after: 1s\n", &puppet{})
	r.want(client.Command("first"), client.Options{Session: "old"}, wire.StatusCompleted, "")
	r.awaitCalls("destroy", 1)
	r.wantNotice(r.want(client.Command("next"), client.Options{Session: "old"}, wire.StatusCompleted, ""), wire.NoticeSandboxExpired, "destroy_after")
	if record := r.awaitAudit("the expiry", func(a *audit.Record) bool { return a.Op == "expire" }); record.Agent != "ada" || record.Profile != "default" {
		t.Errorf("the record is %+v, want the session's agent and profile", record)
	}
}

func TestDestroyThatFailsMidwayIsToldToTheNextJob(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{destroyErr: errors.New("too many open files")})
	r.do(client.Command("first"))
	r.want(client.Destroy(client.DestroyOptions{}), client.Options{}, wire.StatusFailed, wire.CodeProviderUnavailable)
	r.wantNotice(r.do(client.Command("next")), wire.NoticeDestroyIncomplete, "")
	if notices := r.do(client.Command("again")).Notices; len(notices) > 0 {
		t.Errorf("the job after it has the notices %v, want none", notices)
	}
}

// Behind many others, a large request waits with no body in memory. The race detector watches its cancel meet its turn.
func TestCancelOfAShelvedRequestIsAuditedWhole(t *testing.T) {
	t.Parallel()
	r := newRig(t, "audit: {record: command}\n", &puppet{released: make(chan struct{})})
	r.start("wait")
	r.awaitCalls("run wait", 1)
	var tasks []*client.Task
	for range 40 {
		tasks = append(tasks, r.start("large "+strings.Repeat("a", 4<<10)))
	}
	cancel := func(task *client.Task) { testfleet.Check(t, task.Cancel(testfleet.Context(t))) }
	cancel(tasks[39])
	close(r.puppet.released)
	for _, task := range tasks[8:39] {
		cancel(task)
	}
	for _, task := range tasks {
		result, _ := task.Wait(testfleet.Context(t))
		if record := r.awaitAudit("a request", func(a *audit.Record) bool { return a.ID == result.ID }); !strings.HasPrefix(record.Command, "large") {
			t.Errorf("the record of a request that was %s has the command %.20q", record.Status, record.Command)
		}
	}
}
