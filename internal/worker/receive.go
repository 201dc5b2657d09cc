package worker

import (
	"cmp"
	"context"
	"slices"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// receive takes in the next entry of the log.
func (s *session) receive(e *queue.Entry) error {
	t, err := s.admit(s.ctx, e)
	if err != nil {
		return err
	}
	t.hold = func() func() { return s.owned.Hold(t.seq) }
	s.mu.Lock()
	duplicate := s.open[t.slot] != nil
	for _, destroy := range s.destroys {
		destroy.later = append(destroy.later, t.slot)
	}
	s.mu.Unlock()
	if duplicate { // the first entry's result answers both
		s.owned.Settle(t.seq)
		return nil
	}

	t.describe(e.Message) // even if it is refused now, since an earlier owner may have started it
	if t.id != "" {
		s.noteNetwork(t)
	}
	if e.Inherited {
		state, err := s.queue.State(s.ctx, t.place, t.slot)
		switch {
		case err != nil:
			return err
		case state.Result != nil:
			s.noteExpiry(t, state)
			s.auditAgain(t, state)
			s.owned.Settle(t.seq)
			return nil
		case t.claimedIn(state) && t.startBy != nil:
			t.startBy.claim()
		}
	}
	if !t.unread {
		t.refusal = cmp.Or(s.checkArrival(t), t.refusal)
	}

	var result *wire.Result
	switch {
	case s.outgrown(t):
		s.skipped = true
		s.handOver(t.envelope.Protocol)
		return nil
	case s.skipped && t.heading.Op != wire.OpCancel: // it must not overtake
		return nil
	case t.refusal != nil:
		result = refused(t.refusal)
	case t.request.Op.IsQuery():
		result = refused(wire.Errorf(wire.CodeInvalidRequest, "%s is a query, and does not belong in a session's log", t.request.Op))
	case t.request.Op == wire.OpCancel:
		return s.cancel(t)
	case t.request.Op == wire.OpJobs:
		result = &wire.Result{Status: wire.StatusCompleted, Jobs: s.listJobs()}
	case t.request.DryRun:
		result = &wire.Result{Status: wire.StatusCompleted}
	default:
		refusal := s.checkQuotas(t)
		if refusal == nil {
			s.enqueue(t, len(e.Message))
			return nil
		}
		result = refused(refusal)
	}
	settled, err := s.preempt(s.ctx, t, result)
	switch {
	case settled:
		if t.refusal != nil && t.refusal.Code == wire.CodeExpired {
			var state queue.State
			state, err = s.queue.State(s.ctx, t.place, t.slot)
			s.noteExpiry(t, state)
		}
		s.owned.Settle(t.seq)
	case err == nil: // an earlier owner, with other settings or at another time, may have started it
		t.refusal = result.Error
		t.startBy.claim()
		s.enqueue(t, 0)
	}
	return err
}

// checkQuotas counts a ticket as waiting if it passes, and is behind another.
func (s *session) checkQuotas(t *ticket) *wire.Error {
	t.exempt = t.heading.Op == wire.OpDestroy || t.heading.Op == wire.OpSignal || t.heading.Op == wire.OpKeep && t.request.Terms == nil
	s.mu.Lock()
	behind, refusal := len(s.open) > len(s.asides) && !t.outOfTurn, s.checkAsides(t)
	s.mu.Unlock()
	if refusal = cmp.Or(refusal, s.checkSpace(s.ctx, t)); refusal != nil || !behind {
		return refusal
	}
	return s.tenant.startWaiting(t)
}

// Behind shelveAfter others, a ticket keeps no body of more than shelveBytes in memory.
const (
	shelveAfter = 8
	shelveBytes = 2 << 10
)

func (s *session) enqueue(t *ticket, size int) {
	if t.outOfTurn {
		defer s.spawn(func(ctx context.Context) error { return s.serveAside(ctx, t) })
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	behind := s.hasWorkAhead()
	if s.open[t.slot] = t; t.aside {
		s.asides[t] = struct{}{}
	}
	if !t.outOfTurn {
		if len(s.waiting) >= shelveAfter && size > shelveBytes {
			t.shelved, t.request, t.envelope.Body = true, nil, nil
		}
		s.waiting = append(s.waiting, t)
	}
	if t.heading.Op == wire.OpDestroy {
		s.destroys = append(s.destroys, t)
	}
	t.startBy.watch(behind, s.noteBusy, func(why *wire.Error) { s.withdraw(t, refused(why)) })
	trust := s.queue.OnRevoke(t.envelope.Key, func() {
		t.revoked.Store(true)
		t.cancelled.set()
		s.withdraw(t, refused(queue.ErrRevoked))
	})
	t.unwatch = func() {
		t.startBy.unwatch()
		trust()
	}
	s.wakeRunner()
}

// withdraw answers a ticket that is waiting. It races the runner's claim, and
// does nothing if that wins.
func (s *session) withdraw(t *ticket, result *wire.Result) {
	s.spawn(func(ctx context.Context) error {
		settled, err := s.preempt(ctx, t, result)
		if settled {
			s.settle(t)
		}
		return err
	})
}

func (s *session) settle(t *ticket) {
	s.dropFollowers(t)
	s.mu.Lock()
	if s.open[t.slot] == t {
		delete(s.open, t.slot)
	}
	delete(s.asides, t)
	s.destroys = slices.DeleteFunc(s.destroys, func(other *ticket) bool { return other == t })
	t.unwatch()
	s.mu.Unlock()
	s.owned.Settle(t.seq)
	t.settled.set()
	s.tenant.stopWaiting(t)
}
