package queue_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func unchanged(*queue.Record) {}

func TestSession_CursorAndAcksStopAtWhatIsUnsettledOrHeld(t *testing.T) {
	r := newRig(t)
	r.join("a")
	s, first := r.open("s")
	r.submit("s", "second")
	r.submit("s", "third")
	second, third := receive(r, s.entries), receive(r, s.entries)
	wantEqual(t, "the order", string(second.Message)+" "+string(third.Message), "second third")
	want := func(when string, cursor uint64, unanswered int) {
		t.Helper()
		check(t, s.Update(r.ctx, unchanged))
		wantEqual(t, "the cursor "+when, s.Record().Cursor, cursor)
		wantEqual(t, "all is settled "+when, s.Settled(), unanswered == 0)
		testfleet.Await(t, "the acknowledgements "+when, func() bool {
			got, _, err := r.Admin.Streams().Usage(r.ctx, testfleet.Tenant)
			return err == nil && got == unanswered
		})
	}

	release := s.Hold(second.Seq)
	s.Settle(second.Seq)
	s.Settle(third.Seq)
	want("with the first open", first.Seq-1, 2)
	s.Settle(first.Seq)
	want("with the second held", first.Seq, 1)
	release()
	want("at the end", third.Seq, 0)
}

func TestSession_RecordTakesOverTheNetworkAsTheCursorPasses(t *testing.T) {
	r := newRig(t)
	r.join("a")
	s, first := r.open("s")
	hosts := wire.IDDigest("hosts")
	s.AskNetwork(first.Seq, &hosts)
	check(t, s.Update(r.ctx, unchanged))
	wantEqual(t, "the record's, before", s.Record().Network, nil)
	wantEqual(t, "the entry's own", s.AskedNetwork(first.Seq), nil)
	wantEqual(t, "the next entry's", s.AskedNetwork(first.Seq+1), &hosts)
	s.Settle(first.Seq)
	for range 2 {
		check(t, s.Update(r.ctx, unchanged))
		wantEqual(t, "the record's, after", s.Record().Network, &hosts)
	}
}

func TestUpdate_LosesNoneOfManyAtOnce(t *testing.T) {
	r := newRig(t)
	w := r.join("a")
	s, _ := r.open("s")
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() { wantError(t, "Update", s.Update(r.ctx, func(r *queue.Record) { r.Busy++ }), nil) })
	}
	callers.Wait()
	stored, err := w.Catalog.Read(r.ctx, s.Place)
	check(t, err)
	wantEqual(t, "the changes that are stored", stored.Busy, 16)
	wantEqual(t, "the session's record", s.Record(), stored)
}

func TestUpdate_ChangesACopyAndHoldsUpNoReader(t *testing.T) {
	r := newRig(t)
	r.join("a")
	s, _ := r.open("s")
	labelled := func() *queue.SandboxRecord {
		return &queue.SandboxRecord{Boot: "1", Tenure: &wire.Tenure{Terms: wire.Terms{Labels: map[string]string{"k": "v"}}}}
	}
	check(t, s.Update(r.ctx, func(r *queue.Record) { r.Sandbox = labelled() }))
	check(t, s.Update(r.ctx, func(next *queue.Record) {
		next.Sandbox.Boot = "2"
		clear(next.Sandbox.Tenure.Terms.Labels)
		wantEqual(t, "the sandbox during an update", s.Record().Sandbox, labelled())

		waiting, cancel := context.WithTimeout(r.ctx, time.Millisecond)
		defer cancel()
		wantError(t, "an update that waits for its turn", s.Update(waiting, unchanged), context.DeadlineExceeded)
	}))
	wantEqual(t, "the boot", s.Record().Sandbox.Boot, "2")
	wantEqual(t, "an earlier version had labels", s.Record().HeldTerms, true)
}

func TestUpdate_GoesOnAfterAWriteThatWasCutShort(t *testing.T) {
	r := newRig(t)
	w := r.join("a")
	for _, arrived := range []bool{false, true} {
		name := fmt.Sprint("arrived: ", arrived)
		s, first := r.open(name)
		ctx, cancel := context.WithCancel(r.ctx)
		wantError(t, name, s.Update(ctx, func(r *queue.Record) {
			r.Busy++
			cancel()
		}), context.Canceled)
		if arrived {
			sent := s.Record()
			sent.Busy, sent.Cursor = 1, first.Seq-1
			r.putRecord(name, sent)
		}
		check(t, s.Update(r.ctx, func(r *queue.Record) { r.Busy += 10 }))
		stored, err := w.Catalog.Read(r.ctx, s.Place)
		check(t, err)
		wantEqual(t, name, stored.Busy, 11)
	}
}

func TestUpdate_StoresNothingOnceAnotherHasTakenTheSession(t *testing.T) {
	r := newRig(t)
	w := r.join("a")
	s, _ := r.open("s")
	r.putRecord("s", object{"owner": "rival"})
	for range 2 {
		wantError(t, "Update", s.Update(r.ctx, func(r *queue.Record) { r.Busy++ }), queue.ErrNotOwner)
	}
	stored, err := w.Catalog.Read(r.ctx, s.Place)
	check(t, err)
	wantEqual(t, "the record", stored, queue.Record{Owner: "rival"})
}

func TestRecord_KeepsUnknownFieldsFromTakeToHandOver(t *testing.T) {
	r := newRig(t)
	w := r.join("a")
	r.putRecord("s", object{
		"later": "record", "notices": []any{object{"code": "c", "message": "m", "later": "notice"}},
		"sandbox": object{"boot": "1", "later": "sandbox", "tenure": object{"later": "tenure", "terms": object{"later": "terms"}}},
	})
	s, _ := r.open("s")
	check(t, s.Update(r.ctx, func(r *queue.Record) {
		r.Sandbox = &queue.SandboxRecord{PartlyDestroyed: true, Tenure: &wire.Tenure{Ends: 5}}
		r.Notices = append(r.Notices, wire.Notice{Code: "d"})
	}))
	w.stop()

	record, _ := r.get("SY_CONTROL", recordSubject("s"))
	sandbox := record["sandbox"].(object)
	tenure := sandbox["tenure"].(object)
	for name, part := range map[string]any{"record": record, "notice": record["notices"].([]any)[0], "sandbox": sandbox, "tenure": tenure, "terms": tenure["terms"]} {
		wantEqual(t, "the unknown field of the "+name, part.(object)["later"], any(name))
	}
	wantEqual(t, "the known fields", []any{record["handed_over"], record["owner"], sandbox["boot"], sandbox["partly_destroyed"]}, []any{true, nil, nil, true})
}

func TestRelease_KeepsTheRecordForAsLongAsItIsOfUse(t *testing.T) {
	r := newRig(t)
	w := r.join("a")
	for ttl, change := range map[string]func(*queue.Record){
		"":         func(r *queue.Record) { r.Sandbox = &queue.SandboxRecord{Handle: "box"} },
		"25h0m0s":  unchanged,
		"720h0m0s": func(r *queue.Record) { r.Notices = []wire.Notice{{Code: "c"}} },
	} {
		s, first := r.open(ttl)
		s.Settle(first.Seq)
		check(t, s.Update(r.ctx, change))
		check(t, s.Release(r.ctx))
		_, header := r.get("SY_CONTROL", recordSubject(ttl))
		wantEqual(t, "the time to live", header.Get("Nats-TTL"), ttl)

		all, err := w.Catalog.All(r.ctx)
		check(t, err)
		_, listed := all[s.Place]
		wantEqual(t, "listed, with the time to live "+ttl, listed, ttl == "")
		for _, handle := range []string{"box", "another"} {
			used, err := w.Catalog.InUse(r.ctx, s.Place.Scope, handle)
			check(t, err)
			wantEqual(t, handle+" is in use", used, ttl == "" && handle == "box")
		}
	}
}
