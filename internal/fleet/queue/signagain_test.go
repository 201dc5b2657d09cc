package queue_test

import (
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestSignRecordsAgain_KeepsWhatWasBelievedAndTakesNoSession(t *testing.T) {
	t.Parallel()
	r := rigOf(t, testfleet.StartReleased(t))
	w := r.join("a")
	s, _ := r.open("owned")
	r.putRecord("ended", object{"cursor": 7, "later": "kept"})
	r.put(recordSubject("unsigned"), aSandbox)
	r.publish(testfleet.SignedRecord(r.Worker.Signer, noteSubject("a", "given up"), 0, aSandbox))
	r.put(noteSubject("a", "forged"), aSandbox)
	swapped := testfleet.SignedRecord(r.Worker.Signer, recordSubject("another"), 0, aSandbox)
	swapped.Subject = recordSubject("swapped")
	r.publish(swapped)

	for _, want := range []int{4, 0} {
		signed, err := r.Admin.SignRecordsAgain(r.ctx, r.Worker.Record)
		check(t, err)
		wantEqual(t, "the records that were signed", signed, want)
	}
	ended, header := r.get("SY_CONTROL", recordSubject("ended"))
	wantEqual(t, "an ended session's unknown field and time to live", []any{ended["later"], header.Get("Nats-TTL")}, []any{"kept", "25h0m0s"})
	wantError(t, "the owner's next write", s.Update(r.ctx, func(r *queue.Record) { r.Busy++ }), nil)
	notes, err := w.Abandoned(r.ctx)
	check(t, err)
	wantEqual(t, "the notes that count", len(notes), 1)

	r.put(recordSubject("unsigned since"), aSandbox)
	catalog := r.Admin.Catalog()
	all, err := catalog.All(r.ctx)
	check(t, err)
	wantEqual(t, "the records that are believed before the key has ended", len(all), 3)
	revocation := *r.Worker.Record
	revocation.Revoked, revocation.Ended = true, wire.Instant(1)
	r.Operator.Trust.Learn(&revocation)
	all, err = catalog.All(r.ctx)
	check(t, err)
	wantEqual(t, "those that are believed afterwards", len(all), 1)
	for name, refused := range map[string]bool{"ended": false, "unsigned": false, "swapped": true, "unsigned since": true, "owned": true} {
		_, err := catalog.Read(r.ctx, placeOf(name))
		wantEqual(t, "refused: "+name, queue.IsRefused(err), refused)
	}
}
