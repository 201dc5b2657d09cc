package worker

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/queue"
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
		s.mu.Lock()
		later := j.later
		s.mu.Unlock()
		err = s.owned.Purge(ctx, state, later, record.PurgedBefore)
	} else if !existed {
		result = refused(wire.Errorf(wire.CodeNotFound, "the profile %q has no session of that name", j.heading.Profile))
	}
	return s.conclude(ctx, j, state, result, err)
}

// cancelOthers returns once a destroy is the only job that is being served.
func (s *session) cancelOthers(ctx context.Context, destroy *ticket) (err error) {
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
