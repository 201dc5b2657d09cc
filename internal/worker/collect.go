package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// collect finds out what became of a claimed job, by asking its sandbox. It
// returns neither a result nor an error if the job is to run again.
func (s *session) collect(ctx context.Context, j *job, claim *queue.Claim) (*wire.Result, error) {
	j.heldUp.set()
	j.renumbered = claim.Renumbered
	if claim.Renumbered {
		s.renumberedBoot = claim.Boot
	}
	if j.began.IsZero() { // an earlier owner's: the sandbox has the true deadline, which is no later
		j.begin(claim.Timeout.Duration())
		j.openChannel(claim)
		j.squeezeIn()
		var err error
		if j.refusal, err = s.recheck(ctx, j.ticket); err != nil {
			return nil, err
		}
	}
	for {
		err := s.reach(ctx, j)
		switch {
		case errors.Is(err, providers.ErrGone), err == nil && s.sandbox.Info().Boot != claim.Boot:
			return j.afterLoss(claim), nil
		case errors.Is(err, providers.ErrUnresponsive):
			return s.backstopResult(j), nil
		case fatalError(ctx, err) != nil:
			return nil, fatalError(ctx, err)
		case err != nil:
			j.overran = true
			return interrupted(wire.CodeProviderUnavailable, "the job's sandbox could not be reached: "+err.Error()), nil
		}
		if result, err := s.run(ctx, j); result != nil || err != nil {
			return result, err
		}
		if !time.Now().Before(j.backstop) {
			return s.backstopResult(j), nil
		}
		s.away(func() { pause(ctx) })
	}
}

// reach attaches to the job's sandbox. One that cannot be reached is not one
// that is gone, so it tries until the backstop, and returns the last error.
func (s *session) reach(ctx context.Context, j *job) error {
	if s.sandbox != nil {
		return nil
	}
	last := providers.ErrUnresponsive
	err := j.supervise(ctx, func(ctx context.Context) error {
		for ; ctx.Err() == nil; s.away(func() { pause(ctx) }) {
			err := s.attach(ctx, j.watchEgress)
			if err == nil || errors.Is(err, providers.ErrGone) || fatalError(ctx, err) != nil {
				return err
			}
			last = err
		}
		return context.Cause(ctx)
	})
	if errors.Is(err, errBackstop) {
		return last
	}
	return err
}

// afterLoss answers a job whose sandbox ended under it, or returns nil if it may run again.
func (j *job) afterLoss(claim *queue.Claim) *wire.Result {
	if j.refusal != nil || j.cancelled.isSet() || !j.request.RetrySafe || j.request.StreamInput || claim.Attempt >= maxAttempts {
		return interrupted(wire.CodeSessionUnavailable, "the sandbox ended while it held the job")
	}
	return nil
}
