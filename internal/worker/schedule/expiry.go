package schedule

import (
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A request may rest on those that were sent before it, as a removal rests on a back-up. So when one
// misses the default deadline, those that wait for their turn behind it are refused too. A sender who
// chose a deadline expects that it may be missed, and then only that request is.

var errEarlierExpired = wire.Errorf(wire.CodeExpired,
	"an earlier request of the session expired while this one waited behind it; nothing ran, and both can be sent again under new ids")

// leads reports whether later requests wait for this one.
func leads(e *Entry) bool { return e.Traits.Order.TakesTurn() || e.Traits.SetsLifetime }

// follows reports whether the request goes when an earlier one expires. A forced destroy is what is left to do then.
func follows(e *Entry) bool { return e.Traits.Order.TakesTurn() && !e.Request.Heading.Force }

// dropFollowers refuses those of others that waited behind a request, if that has expired.
func dropFollowers(e *Entry, others func() []*Entry) {
	if !leads(e) || !e.Deadline.missedDefault() {
		return
	}
	for _, other := range others() {
		if other.Request.Seq > e.Request.Seq && follows(other) {
			other.Deadline.drop()
			other.Withdraw(admission.Refused(errEarlierExpired))
		}
	}
}

// An ExpiryTracker applies that rule to requests that expired while their session had no owner. Only the log's reader uses it.
type ExpiryTracker struct{ last time.Time }

// NoteResult takes in what the slot of an entry holds. busy is when the session last was.
func (t *ExpiryTracker) NoteResult(e *Entry, state queue.State, busy time.Time) {
	rule := e.Request.Deadline
	if e.Unreadable || !leads(e) || !rule.Movable || state.Stored.Before(rule.Signed) {
		return
	}
	result := e.Report.ResultIn(state)
	if result == nil || result.Status != wire.StatusRefused || result.Error == nil {
		return
	}
	if code := result.Error.Code; code != wire.CodeExpired && code != wire.CodeSessionUnavailable {
		return
	}
	at := rule.CountedFrom(busy)
	if state.Stored.Before(at) { // the session has been busy again since
		at = state.Stored
	}
	if at.After(t.last) {
		t.last = at
	}
}

// Check refuses a request that expired before this owner read it, or that waited behind one that did.
func (t *ExpiryTracker) Check(e *Entry, busy time.Time) *wire.Error {
	if e.Unreadable {
		return nil
	}
	if refusal := e.Deadline.resume(busy, e.Request.Arrived); refusal != nil {
		return refusal
	}
	if follows(e) && e.Request.Accepted.Before(t.last) {
		return errEarlierExpired
	}
	return nil
}
