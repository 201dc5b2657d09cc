package worker

import (
	"context"
	"errors"
	"slices"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// destroy is attempt for a destroy request. Each step can be repeated, so one
// that an earlier owner claimed is simply done again.
func (s *session) destroy(ctx context.Context, j *job, state queue.State) (queue.State, error) {
	fresh := state.Claim == nil
	if fresh || j.request == nil {
		if refusal, err := s.recheck(ctx, j.ticket); refusal != nil || err != nil {
			return s.conclude(ctx, j, state, unstarted(refusal, state), err)
		}
	}
	if fresh {
		if refusal := s.authorize(ctx, s.profiles[j.heading.Profile], j); refusal != nil {
			return s.conclude(ctx, j, state, refused(refusal), context.Cause(ctx))
		}
	}
	state, won, err := s.queue.Swap(ctx, j.place, j.slot, state, queue.State{Claim: s.newClaim(j.ticket, state)})
	if !won {
		return state, err
	}

	if err := s.cancelOthers(ctx, j.ticket); err != nil {
		return state, err
	}
	record := s.owned.Record()
	existed := record.Sandbox != nil || record.LostBefore == j.seq || !fresh
	purge := queue.Purge{Seq: j.seq, Spares: func(slot queue.Slot) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return slot == j.slot || slices.Contains(j.later, slot)
	}}
	if !existed && j.request.Purge {
		if existed, err = s.owned.HasStored(ctx, purge); err != nil {
			return state, err
		}
	}
	if !existed {
		return s.conclude(ctx, j, state, refused(wire.Errorf(wire.CodeNotFound, "the profile %q has no session of that name", j.heading.Profile)), nil)
	}
	s.disconnect()
	if record.Sandbox != nil {
		if err := s.cleanUp(ctx, record.Sandbox, providers.Provider.Destroy); err != nil {
			failed := &wire.Result{Status: wire.StatusFailed, Error: wire.AsError(err, wire.CodeProviderUnavailable)}
			return s.conclude(ctx, j, state, failed, fatalError(ctx, err))
		}
	}
	s.leaveSeat()
	s.disk.over.Store(false)
	record.Sandbox, s.notices = nil, nil
	if j.request.Purge {
		record.PurgedBefore = max(record.PurgedBefore, j.envelope.Issued)
	}
	if err := s.owned.Save(ctx, record); err != nil {
		return state, err
	}

	result := &wire.Result{Status: wire.StatusCompleted}
	if j.request.Purge {
		err = s.owned.Purge(ctx, purge)
	}
	if why, ok := errors.AsType[*wire.Error](err); ok {
		result, err = &wire.Result{Status: wire.StatusFailed, Error: why}, context.Cause(ctx)
	}
	return s.conclude(ctx, j, state, result, err)
}

// cancelOthers returns once a destroy is the only job that is being served.
func (s *session) cancelOthers(ctx context.Context, destroy *ticket) (err error) {
	earlier := slices.DeleteFunc(s.openAsides(), func(t *ticket) bool { return t.seq > destroy.seq })
	for _, t := range earlier { // one that has yet to be served would make a new sandbox
		s.cancelServed(t)
	}
	for _, t := range earlier {
		err = s.awaitEither(ctx, t.settled.done, s.halting)
	}
	for err == nil && !s.alone() {
		for t := range s.serving {
			if t != destroy {
				s.cancelServed(t)
			}
		}
		err = s.awaitEither(ctx, s.stir, nil)
	}
	return err
}
