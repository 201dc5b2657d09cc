package worker_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Capture finds no files.
func (p *puppet) Capture(ctx context.Context, _ providers.Ref, _ providers.LayerWriter) (providers.Captured, error) {
	p.note("capture")
	if p.capturing != nil {
		return providers.Captured{}, p.capturing(ctx)
	}
	return providers.Captured{}, nil
}

var forked = client.Options{Session: "fork"}

// takeSnapshot makes the default session, and returns the id of a snapshot of it.
func (r *rig) takeSnapshot() string {
	r.t.Helper()
	r.do(client.Command("a"))
	return r.do(client.CreateSnapshot(wire.SnapshotOptions{Name: "base"})).Snapshot.ID
}

func (r *rig) sessionNamed(name string) (session wire.SessionInfo, listed bool) {
	r.t.Helper()
	sessions, err := r.client.Sessions(testfleet.Context(r.t), "", "")
	testfleet.Check(r.t, err)
	if i := slices.IndexFunc(sessions, func(s wire.SessionInfo) bool { return s.Session == name }); i >= 0 {
		return sessions[i], true
	}
	return session, false
}

func TestFork_IsListedAndStartsOnAnyNode(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{snapshots: true})
	id := r.takeSnapshot()
	r.want(client.StartFrom("base"), forked, wire.StatusCompleted, "")
	if s, _ := r.sessionNamed("fork"); s.From != id || s.Node != "" || s.Awake {
		t.Errorf("the fork is listed as %+v, want it from %s, asleep and on no node", s, id)
	}
	r.stop()
	other, _ := r.join("")
	r.want(client.Command("b"), forked, wire.StatusCompleted, "")
	if s, _ := r.sessionNamed("fork"); s.From != id || s.Node != other {
		t.Errorf("then it is listed as %+v, want it on %s", s, other)
	}
}

func TestFork_CountsAgainstTheQuota(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{snapshots: true})
	testfleet.Check(t, r.fleet.Admin.Directory().PutTenant(t.Context(), queue.Tenant{Name: testfleet.Tenant, Quotas: queue.Quotas{Sandboxes: 2}}))
	r.restart("")
	r.takeSnapshot()
	r.want(client.StartFrom("base"), forked, wire.StatusCompleted, "")
	r.want(client.StartFrom("base"), client.Options{Session: "third"}, wire.StatusRefused, wire.CodeQuotaExceeded)
	r.want(client.Destroy(client.DestroyOptions{}), forked, wire.StatusCompleted, "")
	r.want(client.StartFrom("base"), client.Options{Session: "third"}, wire.StatusCompleted, "")
}

func TestFork_ThatNeverStartsObeysDestroyAfter(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{snapshots: true})
	r.takeSnapshot()
	r.want(client.StartFrom("base"), forked, wire.StatusCompleted, "")
	r.restart("    destroy_after: 1s\n")
	testfleet.Await(t, "the fork to go", func() bool {
		_, listed := r.sessionNamed("fork")
		return !listed
	})
}

func TestFork_ASlowFetchHoldsUpOnlyItsSession(t *testing.T) {
	t.Parallel()
	fetched := make(chan struct{})
	r := newRig(t, "worker: {concurrency: 1}\n", &puppet{snapshots: true, opening: func(ctx context.Context, ref providers.Ref) {
		if ref.Base != nil {
			select {
			case fetched <- struct{}{}:
				<-fetched
			case <-ctx.Done():
			}
		}
	}})
	r.takeSnapshot()
	r.want(client.StartFrom("base"), forked, wire.StatusCompleted, "")
	task := r.send(client.Command("b"), forked)
	<-fetched
	r.do(client.Command("c"))
	close(fetched)
	r.wait(task)
}

func TestSnapshot_CanBeCancelledAndTimesOut(t *testing.T) {
	t.Parallel()
	var began atomic.Bool
	r := newRig(t, "", &puppet{snapshots: true, capturing: func(ctx context.Context) error {
		began.Store(true)
		<-ctx.Done()
		return fmt.Errorf("walk the files: %w", ctx.Err())
	}})
	r.do(client.Command("a"))
	task := r.send(client.CreateSnapshot(wire.SnapshotOptions{}), client.Options{})
	testfleet.Await(t, "the capture", began.Load)
	testfleet.Check(t, task.Cancel(testfleet.Context(t)))
	if result, _ := task.Wait(testfleet.Context(t)); result.Status != wire.StatusCancelled {
		t.Errorf("got %s, want cancelled", result.Status)
	}
	r.want(client.CreateSnapshot(wire.SnapshotOptions{}), client.Options{Timeout: 50 * time.Millisecond}, wire.StatusTimedOut, "")
	if all, err := r.client.Snapshots(client.Options{}).List(testfleet.Context(t)); err != nil || len(all) > 0 {
		t.Errorf("the snapshots are %v (%v), want none", all, err)
	}
}

func TestRestore_ThatCannotKeepTheOldFilesLeavesThem(t *testing.T) {
	t.Parallel()
	var full atomic.Bool
	r := newRig(t, "", &puppet{snapshots: true, capturing: func(context.Context) error {
		if full.Load() {
			return queue.OverQuota("there is no room")
		}
		return nil
	}})
	r.takeSnapshot()
	full.Store(true)
	result := r.want(client.Restore("base"), client.Options{}, wire.StatusFailed, wire.CodeQuotaExceeded)
	if s, _ := r.sessionNamed("default"); s.From != "" || len(result.Notices) != 1 || result.Notices[0].Code != wire.NoticeSandboxRestarted {
		t.Errorf("the session is from %q, and the notices are %v; want it unchanged, and told of its stop", s.From, result.Notices)
	}
}

func TestSnapshot_OfANarrowedSessionStaysNarrowed(t *testing.T) {
	t.Parallel()
	r := newRig(t, "    policy: {network_egress: deny}\n", &puppet{snapshots: true, brokered: true})
	create := client.Create(wire.Terms{Narrowed: true}, time.Hour)
	r.do(create)
	r.takeSnapshot()
	r.want(client.StartFrom("base"), forked, wire.StatusRefused, wire.CodePermissionDenied)
	r.want(client.Command("a"), client.Options{Session: "fork", Mounts: []wire.Mount{{Snapshot: "base", Path: "/data"}}}, wire.StatusRefused, wire.CodePermissionDenied)
	r.want(create, client.Options{Session: "fork", From: "base"}, wire.StatusCompleted, "")
	r.do(client.Restore("base"))
}

func TestSnapshot_IsHiddenFromAKeyThatMayNotUseItsProfile(t *testing.T) {
	t.Parallel()
	r := newRig(t, "  other: {type: puppet}\n", &puppet{snapshots: true})
	r.takeSnapshot()
	r.do(client.CreateSnapshot(wire.SnapshotOptions{Name: "template", Shared: true}))
	held := r.fleet.Register(wire.GenerateKey(), wire.KeyRecord{Role: wire.RoleAgent, Tenant: testfleet.Tenant, Name: "ada", Profiles: []string{"other"}})
	var err error
	r.client, err = client.Connect(t.Context(), client.Config{Credentials: held.Path})
	testfleet.Check(t, err)
	t.Cleanup(r.client.Close)
	o := client.Options{Profile: "other"}
	for _, action := range []client.Action{client.StartFrom("base"), client.RemoveSnapshot("base")} {
		r.want(action, o, wire.StatusRefused, wire.CodeNotFound)
	}
	r.want(client.StartFrom("template"), o, wire.StatusCompleted, "")
	if all, err := r.client.Snapshots(o).List(testfleet.Context(t)); err != nil || len(all) != 1 || !all[0].Shared {
		t.Errorf("it lists %v (%v), want only the shared one", all, err)
	}
}

func TestFork_AFirstOpenThatIsCutShortLeavesNoVolume(t *testing.T) {
	t.Parallel()
	p := &puppet{snapshots: true}
	var failing atomic.Bool
	p.opening = func(_ context.Context, ref providers.Ref) {
		if failing.Load() && ref.Handle == "" {
			p.set(func() { p.volumes["half filled"], p.openErr = ref.Scope, errors.New("killed") })
		}
	}
	r := newRig(t, "", p)
	r.takeSnapshot()
	r.want(client.Command("a"), client.Options{Session: "whole", From: "base"}, wire.StatusCompleted, "")
	r.want(client.StartFrom("base"), forked, wire.StatusCompleted, "")
	failing.Store(true)
	r.want(client.Command("b"), forked, wire.StatusRefused, wire.CodeProviderUnavailable)
	r.restart("  other: {type: puppet, destroy_after: 2s}\n") // it sweeps often
	testfleet.Await(t, "the volume to go", func() (gone bool) {
		p.set(func() { gone = p.volumes["half filled"] == wire.Digest{} })
		return gone
	})
	if left, _ := p.List(t.Context()); len(left) != 2 {
		t.Errorf("the volumes are %v, want those of the two sessions that started", left)
	}
}

func TestSnapshot_LeavesAPausedSandboxPaused(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{snapshots: true})
	r.do(client.Command("a"))
	r.do(client.Pause())
	r.do(client.CreateSnapshot(wire.SnapshotOptions{}))
	r.want(client.Command("b"), client.Options{}, wire.StatusRefused, wire.CodeInvalidRequest)
	r.wantCalls("open", "run a", "stop", "capture")
}
