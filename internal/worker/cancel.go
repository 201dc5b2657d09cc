package worker

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// cancel stops its target, and is answered once the target has been: until
// then, a new owner would find it unsettled and stop the target too.
func (s *session) cancel(t *ticket) error {
	if state, err := s.queue.State(s.ctx, t.place, t.slot); err != nil {
		return err
	} else if !state.Empty() {
		s.owned.Settle(t.seq)
		return nil
	}
	slot := queue.SlotOfID(t.request.Target)
	s.mu.Lock()
	target := s.open[slot]
	s.mu.Unlock()
	if target != nil && !target.isTarget(t.request.TargetHash) {
		return s.answer(s.ctx, t, refused(queue.IDConflict(target.id)))
	}
	if target != nil {
		target.cancelled.set()
		s.withdraw(target, &wire.Result{Status: wire.StatusCancelled})
	}

	s.spawn(func(ctx context.Context) error {
		if target != nil {
			select {
			case <-target.settled.done:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		state, err := s.queue.State(ctx, t.place, slot)
		if err != nil {
			return err
		}
		result := &wire.Result{Status: wire.StatusCompleted}
		if state.Empty() {
			result = refused(wire.Errorf(wire.CodeNotFound, "the session has no such request; its result may have been purged or have aged out"))
		}
		return s.answer(ctx, t, result)
	})
	return nil
}

// answer settles a request that is never claimed.
func (s *session) answer(ctx context.Context, t *ticket, result *wire.Result) error {
	_, err := s.preempt(ctx, t, result)
	if err == nil {
		s.owned.Settle(t.seq)
	}
	return err
}

// cancelServed ends a job that is being served, whether or not it has started.
func (s *session) cancelServed(t *ticket) {
	if !t.cancelled.isSet() {
		t.cancelled.set()
		s.withdraw(t, &wire.Result{Status: wire.StatusCancelled})
	}
}
