package worker

import (
	"context"
	"slices"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func refused(why *wire.Error) *wire.Result {
	return &wire.Result{Status: wire.StatusRefused, Error: why}
}

// seal signs a result as the answer to t.
func (m *member) seal(t *ticket, result *wire.Result) []byte {
	result.Scope, result.ID, result.Request, result.Origin, result.Worker = t.place.Scope, t.id, t.hash, t.origin, m.node
	return result.Seal(m.creds.Signer)
}

// store writes t's result if its slot still holds prior. Only the write that
// wins is audited, so a denial is logged once however often it is delivered.
func (m *member) store(ctx context.Context, t *ticket, prior queue.State, result *wire.Result) (queue.State, bool, error) {
	release := t.hold()
	state, won, err := m.queue.Swap(ctx, t.place, t.slot, prior, queue.State{Result: m.seal(t, result)})
	if !won {
		release()
		return state, false, err
	}
	if result.Status == wire.StatusRefused {
		m.logRefusal(t, result.Error)
	}
	m.metrics.count(t, result)
	m.endSpan(t, result)
	m.audit(t, result, state, release)
	return state, true, nil
}

// inlineOutputBytes of a cell's outputs fit in its result, beside both streams. More are stored in parts.
const inlineOutputBytes, partBytes = 128 << 10, 768 << 10

func (m *member) storeOutputs(ctx context.Context, t *ticket, result *wire.Result) error {
	if len(result.Outputs) == 0 {
		return nil
	}
	whole := wire.Marshal(wire.Displays{Outputs: result.Outputs})
	if len(whole) <= inlineOutputBytes {
		return nil
	}
	for part := range slices.Chunk(whole, partBytes) {
		digest, err := m.queue.PutPart(ctx, t.place, part)
		if err != nil {
			return err
		}
		result.Outputs, result.OutputParts = nil, append(result.OutputParts, digest)
	}
	return nil
}

func (m *member) logRefusal(t *ticket, why *wire.Error) {
	if why.Code == wire.CodePermissionDenied && t.key != nil {
		audit.Refusal(m.log, audit.Worker, t.key, t.heading, why)
		return
	}
	// The message is left out: it may quote the request.
	m.log.Info().Str("event", "refused").Str("code", string(why.Code)).
		Str("tenant", t.place.Tenant).Str("agent", t.place.Agent).Uint64("seq", t.seq).Msg("refused a request")
}

// preempt stores a result for a request that nobody has claimed, and reports whether t is settled.
func (m *member) preempt(ctx context.Context, t *ticket, result *wire.Result) (bool, error) {
	state, _, err := m.store(ctx, t, queue.State{}, result)
	return err == nil && !t.needsResult(state), err
}
