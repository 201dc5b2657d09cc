package worker

import (
	"context"
	"errors"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A sandbox knows its jobs by their sequences in the log, and its owners by their revisions of the record.
// Both start again from lower numbers when NATS is restored from a back-up, while the sandbox runs on. Other
// numbers are used only once a sandbox has refused the usual ones, which a worker of any build can go on from.

// maxGenerationBoost is beyond the writes that any fleet makes between a back-up and its restore.
const maxGenerationBoost = 1 << 36

// openAsOwner is the provider's Open. A sandbox that has seen a newer generation is
// offered a higher one, for as long as a write of the record shows that the session is still ours.
func (s *session) openAsOwner(ctx context.Context, provider providers.Provider, ref providers.Ref) (providers.Sandbox, error) {
	for {
		ref.Generation = s.owned.Generation + s.generationBoost
		sandbox, err := provider.Open(ctx, ref)
		if !errors.Is(err, providers.ErrSuperseded) || s.generationBoost >= maxGenerationBoost {
			return sandbox, err
		}
		if failure := s.owned.Save(ctx, s.owned.Record()); failure != nil {
			return nil, errors.Join(err, failure)
		}
		// Every owner takes the same steps, so a later one never needs a higher step than an earlier one.
		s.generationBoost = max(1, 2*s.generationBoost)
	}
}

// start is run for a job that has just been claimed. If the sandbox has used the job's
// sequence for another, it stores a claim under the job's other number, for collect to start.
func (s *session) start(ctx context.Context, j *job, state queue.State) (queue.State, *wire.Result, error) {
	j.fresh = true
	result, err := s.run(ctx, j)
	j.fresh = false
	if !errors.Is(err, providers.ErrForgotten) {
		return state, result, err
	}
	s.log.Info().Str("event", "renumbered").Msg("a sandbox has seen jobs that the log has not, as after a restore of NATS")
	claim := *state.Claim
	claim.Renumbered = true
	state, _, err = s.queue.Swap(ctx, j.place, j.slot, state, queue.State{Claim: &claim})
	return state, nil, err
}

// sandboxSeq is what the sandbox knows the job by.
func (t *ticket) sandboxSeq() uint64 {
	if t.renumbered {
		return t.timeSeq()
	}
	return t.seq
}

// timeSeq rises along the log as the sequence does, and goes on rising across a restore.
func (t *ticket) timeSeq() uint64 { return uint64(t.accepted.UnixNano()) }
