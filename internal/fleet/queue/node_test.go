package queue_test

import (
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestLeave_HandsUnsettledEntriesToAPeer(t *testing.T) {
	r := newRig(t)
	a := r.join("a")
	old, first := r.open("s")
	r.submit("s", "second")
	second := receive(r, old.entries)
	wantEqual(t, "inherited, at first", first.Inherited, false)
	release := old.Hold(first.Seq)
	old.Settle(first.Seq)
	b := r.join("b")
	wantEqual(t, "b's peers", b.Members.Peers(), []string{"a"})

	a.leave()
	receive(r, a.leaving)
	wantEqual(t, "ready while leaving", a.Lease.Ready(), false)
	release() // the hand-over waits for it, so the cursor passes the first entry
	wantError(t, "Run", receive(r, a.ended), nil)

	s := receive(r, r.sessions)
	got := receive(r, s.entries)
	if s.worker != b || s.Generation <= old.Generation || got.Seq != second.Seq || !got.Inherited {
		t.Errorf("%s got %+v in generation %d; want b to inherit entry %d after generation %d", s.Record().Owner, got, s.Generation, second.Seq, old.Generation)
	}
	testfleet.Await(t, "b to hear that a has left", func() bool { return !b.Members.Lives("a") })
}

func TestTake_EachSessionGetsOneOwner(t *testing.T) {
	r := newRig(t)
	workers, record := []*worker{r.join("a"), r.join("b"), r.join("c")}, queue.Record{Sandbox: &queue.SandboxRecord{Profile: "p"}}
	const sessions = 8
	var racers sync.WaitGroup
	for i := range sessions {
		for _, w := range workers {
			racers.Go(func() { w.Placement.Rehome(r.ctx, placeOf(strconv.Itoa(i)), record) })
		}
	}
	racers.Wait()
	for range sessions {
		wantError(t, "an update by an owner", receive(r, r.sessions).Update(r.ctx, unchanged), nil)
	}
	all, err := workers[0].Catalog.All(r.ctx)
	check(t, err)
	wantEqual(t, "the sessions with an owner", len(all), sessions)
	wantEqual(t, "further owners", len(r.sessions), 0)
}

func TestJoin_TakesBackTheNodesOwnSessions(t *testing.T) {
	r := newRig(t)
	r.putRecord("s", object{"owner": "a", "reserved": true})
	r.join("a")
	wantEqual(t, "the record", receive(r, r.sessions).Record(), queue.Record{Owner: "a"})
}

func TestPlace_ASessionOnADeadNodeMovesOnlyByForce(t *testing.T) {
	r := newRig(t)
	w := r.join("a")
	r.putRecord("s", object{"sandbox": object{"profile": "p", "node": "dead"}})
	r.submit("s", "job")
	wantEqual(t, "the refusal", receive(r, w.refusals).Code, wire.CodeSessionUnavailable)
	r.submit("s", "force")
	wantEqual(t, "the record", receive(r, r.sessions).Record(), queue.Record{Owner: "a", LostBefore: 2})
}

func TestDrain_OutlastsARestartAndSendsNewSessionsElsewhere(t *testing.T) {
	r := newRig(t)
	a := r.join("a")
	check(t, r.Admin.Nodes().Drain(r.ctx, "a", true))
	a.Members.AwaitChange(r.ctx, testfleet.Timeout)
	wantEqual(t, "draining", a.Members.Draining(), true)
	a.stop()
	wantEqual(t, "draining after a restart", r.join("a").Members.Draining(), true)
	r.join("b")
	s, _ := r.open("s")
	wantEqual(t, "the owner", s.Record().Owner, "b")
}

// A drain makes the node renew at once.
func TestLease_EndsTheNodeWhenAnotherHasWrittenIt(t *testing.T) {
	r := newRig(t)
	dead := r.join("dead")
	check(t, dead.Lease.Await(r.ctx))
	lease, _ := r.get("SY_CONTROL", "sy.ctl.worker.dead")
	r.put("sy.ctl.worker.dead", object{"boot": lease["boot"], "gone": true})
	check(t, r.Admin.Nodes().Drain(r.ctx, "dead", true))
	wantError(t, "Run after a peer's verdict", receive(r, dead.ended), queue.ErrDeclaredDead)

	first, twin := r.join("twin"), r.join("twin")
	check(t, r.Admin.Nodes().Drain(r.ctx, "twin", true))
	if err := receive(r, first.ended); err == nil || !strings.Contains(err.Error(), "this node id") {
		t.Errorf("Run beside a twin: got %v, want it to say that the id is in use", err)
	}
	lease, _ = r.get("SY_CONTROL", "sy.ctl.worker.twin")
	wantEqual(t, "the twin is gone", lease["gone"], nil)
	wantEqual(t, "the twin is ready", twin.Lease.Ready(), true)
}

func TestKeys_SignForOneAgentUntilTheyAreRevoked(t *testing.T) {
	r := newRig(t)
	keys, key := r.join("a").Keys, wire.GenerateKey()
	codeFor := func(agent string) wire.Code {
		_, err := keys.AgentKey(r.ctx, queue.Place{Tenant: testfleet.Tenant, Agent: agent}, key.Public())
		return wire.CodeOf(err)
	}
	wantEqual(t, "an unknown key", codeFor("bob"), wire.CodeUnauthenticated)
	record := wire.KeyRecord{Tenant: testfleet.Tenant, Name: "bob", Version: 1}
	r.Register(key, record)
	wantEqual(t, "for its agent", codeFor("bob"), "")
	wantEqual(t, "for another", codeFor("ada"), wire.CodeUnauthenticated)

	revoked := make(chan struct{})
	defer keys.OnRevoke(key.Public(), func() { close(revoked) })()
	r.Register(key, wire.KeyRecord{Tenant: testfleet.Tenant, Name: "bob", Version: 2, Revoked: true})
	receive(r, revoked)
	r.Register(key, record)
	wantEqual(t, "after the older record is stored again", codeFor("bob"), wire.CodeUnauthenticated)
}

func TestAuditLog_StoresWhatWaitsBeforeTheNodeStops(t *testing.T) {
	r := newRig(t)
	w, stored := r.join("a"), 0
	for _, line := range []string{"1", "2", "3"} {
		w.AuditLog.Add(placeOf("s"), []byte(line), func() { stored++ })
	}
	w.stop()
	var got []byte
	check(t, r.Admin.AuditTrail().Read(r.ctx, testfleet.Tenant, "ada", time.Time{}, false, func(line []byte) { got = append(got, line...) }))
	wantEqual(t, "the lines", string(got), "1\n2\n3\n")
	wantEqual(t, "the confirmations", stored, 3)
}
