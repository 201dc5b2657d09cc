package queue_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var aSandbox = object{"sandbox": object{"profile": "p", "handle": "box"}}

func (r *rig) publish(m *nats.Msg) {
	r.t.Helper()
	_, err := r.js.PublishMsg(r.ctx, m)
	check(r.t, err)
}

func noteSubject(node, session string) string {
	return strings.Replace(recordSubject(session), "session", "abandoned."+node, 1)
}

func TestRecord_IsRefusedUnlessItWasSignedForWhereItIs(t *testing.T) {
	r := newRig(t)
	w := r.join("a")
	signed := func(name string) *nats.Msg {
		return testfleet.SignedRecord(r.Worker.Signer, recordSubject(name), 0, aSandbox)
	}
	cases := map[string]func(m *nats.Msg){
		"swapped":        func(m *nats.Msg) { m.Data = signed("another").Data },
		"edited":         func(m *nats.Msg) { m.Data[slices.Index(m.Data, 'x')]++ },
		"unsigned":       func(m *nats.Msg) { m.Data = wire.Marshal(aSandbox) },
		"not a map":      func(m *nats.Msg) { m.Data = wire.Marshal(7) },
		"with no header": func(m *nats.Msg) { m.Header = nil },
		"by an agent":    func(m *nats.Msg) { *m = *testfleet.SignedRecord(r.Agent("eve").Signer, m.Subject, 0, aSandbox) },
		"by a stranger": func(m *nats.Msg) {
			*m = *testfleet.SignedRecord(wire.Signer{Key: wire.GenerateKey(), Record: r.Worker.Signer.Record}, m.Subject, 0, aSandbox)
		},
		"checked against another subject": func(m *nats.Msg) {
			r.publish(m)
			m.Header.Set("Nats-Expected-Last-Subject-Sequence-Subject", "sy.ctl.nothing")
		},
	}
	for name, spoil := range cases {
		m := signed(name)
		spoil(m)
		r.publish(m)
		r.submit(name, "job")
		wantEqual(t, name, receive(r, w.refusals).Code, wire.CodeSessionUnavailable)
	}
	r.publish(signed("whole"))
	_, err := w.Catalog.Read(r.ctx, placeOf("whole"))
	check(t, err)
	refused, err := r.Admin.Catalog().Refused(r.ctx)
	check(t, err)
	wantEqual(t, "the records that an operator sees refused", len(refused), len(cases))
	wantEqual(t, "the sessions that were taken", len(r.sessions), 0)
}

func TestCatalog_TakesNoCopyThatAWorkerHasNotSigned(t *testing.T) {
	r := newRig(t)
	r.putRecord("real", aSandbox)
	_, err := r.js.Conn().Subscribe("sy.catalog", func(m *nats.Msg) {
		listing := wire.Marshal(object{"place": placeOf("forged"), "record": aSandbox, "revision": 1, "signer": r.Worker.Record.Key})
		_ = m.Respond(wire.Marshal(object{"listings": [][]byte{listing}, "through": 1 << 30}))
	})
	check(t, err)
	check(t, r.js.Conn().Flush())
	all, err := r.Admin.Catalog().All(r.ctx)
	check(t, err)
	wantEqual(t, "the records", all, map[queue.Place]queue.Record{placeOf("real"): {Sandbox: &queue.SandboxRecord{Profile: "p", Handle: "box"}}})
}

func TestNothingButAForcedDestroyGivesASandboxUp(t *testing.T) {
	r := newRig(t)
	w := r.join("a")
	r.putRecord("s", object{"sandbox": object{"profile": "p", "node": "dead"}})
	r.submit("s", "job")
	reply, err := r.js.Conn().RequestWithContext(r.ctx, "sy.offer.a", wire.Marshal(object{"place": placeOf("s"), "force": 1}))
	check(t, err)
	wantEqual(t, "the answer to an offer that names another entry", string(reply.Data), "")

	r.put(noteSubject("a", "unsigned"), aSandbox)
	moved := testfleet.SignedRecord(r.Worker.Signer, noteSubject("b", "moved"), 0, aSandbox)
	moved.Subject = noteSubject("a", "moved")
	r.publish(moved)
	r.publish(testfleet.SignedRecord(r.Worker.Signer, noteSubject("a", "real"), 0, aSandbox))
	notes, err := w.Abandoned(r.ctx)
	check(t, err)
	if len(notes) != 1 || notes[0].Place != placeOf("real") {
		t.Errorf("the node would destroy %+v, want only the one with a signed note", notes)
	}
}

func TestRecord_ThatIsDeletedMovesNoSessionFromItsNode(t *testing.T) {
	r := newRig(t)
	r.putRecord("s", object{"sandbox": object{"profile": "p", "node": "away"}})
	w := r.join("a")
	_, err := w.Catalog.All(r.ctx)
	check(t, err)
	stream, err := r.js.Stream(r.ctx, "SY_CONTROL")
	check(t, err)
	check(t, stream.DeleteMsg(r.ctx, r.last(recordSubject("s")).Sequence))

	r.submit("s", "job")
	select {
	case <-r.sessions:
		t.Fatal("another node took the session")
	case why := <-w.refusals:
		wantEqual(t, "the refusal", why.Code, wire.CodeSessionUnavailable)
	case <-r.ctx.Done():
		t.Fatal("the request got no answer")
	}
	r.submit("s", "force")
	wantEqual(t, "the record after a forced destroy", receive(r, r.sessions).Record(), queue.Record{Owner: "a", LostBefore: 2})
}

// With an earlier last use, destroy_after would take a sandbox that has been busy since its start.
func TestRecord_ThatIsMendedHasTheLastUseOfASandboxThatIsAwake(t *testing.T) {
	r := newRig(t)
	r.join("a")
	s, _ := r.open("s")
	check(t, s.Update(r.ctx, func(r *queue.Record) {
		r.Sandbox = &queue.SandboxRecord{Profile: "p", Handle: "box", Node: "a", Boot: "first", LastUsed: 1}
	}))
	check(t, s.Update(r.ctx, func(r *queue.Record) { r.Sandbox.LastUsed = 2 }))
	stream, err := r.js.Stream(r.ctx, "SY_CONTROL")
	check(t, err)
	check(t, stream.DeleteMsg(r.ctx, r.last(recordSubject("s")).Sequence))
	s.end <- nil
	r.submit("s", "job")
	wantEqual(t, "the last use", receive(r, r.sessions).Record().Sandbox.LastUsed, 2)
}
