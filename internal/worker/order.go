package worker

import (
	"context"
	"maps"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Keeps, shells and forwards do not wait for the session's turn, yet requests take effect in the order of the log:
//
//   - Each request waits for the keeps before it.
//   - One that is out of turn lets those before it go first, until one of them is running or waits for capacity.
//   - One that is meant for the sandbox after a destroy waits for that destroy.

// awaitEarlier returns when a request may go on, when it has been withdrawn, or when the worker lets go or halts.
func (s *session) awaitEarlier(ctx context.Context, t *ticket) {
	for ctx.Err() == nil && !closed(s.halting) && !t.settled.isSet() {
		earlier, started, heldUp := s.waitsFor(t)
		if earlier == nil {
			return
		}
		select {
		case <-earlier.settled.done:
		case <-started:
		case <-heldUp:
		case <-t.settled.done:
		case <-s.halting:
		case <-ctx.Done():
		}
	}
}

// waitsFor returns a request that t must not pass, and the events, other than its end, at which to look again.
func (s *session) waitsFor(t *ticket) (earlier *ticket, started, heldUp <-chan struct{}) {
	if keep := s.earlierKeep(t); keep != nil || !t.outOfTurn {
		return keep, nil, nil
	}
	var next []*ticket // the shells and forwards that have yet to start, and the request whose turn it is
	var first, last, destroy *ticket
	for _, other := range s.openTickets() {
		switch {
		case other.seq >= t.seq, other.heading.Op.Controls(), other.aside && other.started.isSet():
			continue
		case other.outOfTurn:
			next = append(next, other)
			continue
		case other.heading.Op == wire.OpDestroy && (destroy == nil || other.seq > destroy.seq):
			destroy = other
		}
		if first == nil || other.seq < first.seq {
			first = other
		}
		if last == nil || other.seq > last.seq {
			last = other
		}
	}
	if destroy != nil && (t.creates || last != destroy) {
		return destroy, nil, nil
	}
	if first != nil && first.heading.Op != wire.OpInvoke { // which needs no sandbox, and may take long
		next = append(next, first)
	}
	for _, other := range next {
		switch {
		case other.started.isSet():
		case !other.heldUp.isSet():
			return other, other.started.done, other.heldUp.done
		case s.owned.Record().Sandbox == nil: // it is to make the sandbox
			return other, other.started.done, nil
		}
	}
	return nil, nil, nil
}

func (s *session) earlierKeep(t *ticket) *ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	for other := range s.asides {
		if other.seq < t.seq && other.heading.Op == wire.OpKeep {
			return other
		}
	}
	return nil
}

func (s *session) openTickets() []*ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.open))
}

// hasWorkAhead reports whether a new request may have to wait for another of the session's. It needs s.mu.
func (s *session) hasWorkAhead() bool {
	for other := range s.asides {
		if !other.started.isSet() {
			return true
		}
	}
	return len(s.open) > len(s.asides)
}
