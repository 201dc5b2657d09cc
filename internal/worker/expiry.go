package worker

import (
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A request may rest on those that were sent before it, as a removal rests on a back-up. So when one
// misses the default deadline, those that wait for their turn behind it are refused too. A sender who
// chose a deadline expects that it may be missed, and then only that request is.

var errEarlierExpired = wire.Errorf(wire.CodeExpired,
	"an earlier request of the session expired while this one waited behind it; nothing ran, and both can be sent again under new ids")

// leads reports whether later requests wait for this one.
func (t *ticket) leads() bool { return !t.outOfTurn || t.heading.Op == wire.OpKeep }

// follows reports whether the request goes when an earlier one expires. A forced destroy is what is left to do then.
func (t *ticket) follows() bool { return !t.outOfTurn && !t.heading.Force }

// dropFollowers must come before the session's next request gets its turn.
func (s *session) dropFollowers(t *ticket) {
	if !t.leads() || !t.startBy.missedDefault() {
		return
	}
	for _, other := range s.openTickets() {
		if other.seq > t.seq && other.follows() {
			other.startBy.drop()
			s.withdraw(other, refused(errEarlierExpired))
		}
	}
}

// noteExpiry is dropFollowers for a request that expired with no owner, whose followers have yet to be read.
func (s *session) noteExpiry(t *ticket, state queue.State) {
	if t.unread || !t.leads() || !t.startBy.movable || state.Stored.Before(t.startBy.signed) {
		return
	}
	result, err := s.creds.Trust.OpenResult(state.Result)
	if err != nil || result.Request != t.hash || result.Status != wire.StatusRefused || result.Error == nil {
		return
	}
	if code := result.Error.Code; code != wire.CodeExpired && code != wire.CodeSessionUnavailable {
		return
	}
	at := t.startBy.countedFrom(s.owned.Record().Busy.Time())
	if state.Stored.Before(at) { // the session has been busy again since
		at = state.Stored
	}
	if at.After(s.expiredAt) {
		s.expiredAt = at
	}
}

// checkArrival refuses a request that expired before this owner read it, or that waited behind one that did.
func (s *session) checkArrival(t *ticket) *wire.Error {
	if err := t.startBy.resume(s.owned.Record(), t.arrived); err != nil {
		return wire.AsError(err, wire.CodeExpired)
	}
	if t.follows() && t.accepted.Before(s.expiredAt) {
		return errEarlierExpired
	}
	return nil
}
