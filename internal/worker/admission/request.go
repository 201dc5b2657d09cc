// Package admission decides whether an entry of a session's log may run: who signed it, whether this
// worker understands it, and whether its profile permits and can enforce it. It calls no provider.
package admission

import (
	"bytes"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/capacity"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Request is an entry of the log, and what admission found out about it. It is never changed, only copied.
type Request struct {
	Place queue.Place
	Seq   uint64
	Hints queue.Hints
	// Accepted is when NATS stored it, and Arrived when this worker read it.
	Accepted, Arrived time.Time
	// Inherited says that an earlier owner may have admitted it, or even answered it.
	Inherited bool
	// Lost says that it is from before a restore, and may have run without the fleet's knowing.
	Lost bool

	// Slot is where it is answered. ID is empty unless it is authentic.
	Slot   queue.Slot
	ID     string
	Hash   wire.Digest
	Origin *wire.Origin

	// The rest is set as far as admission got, and Refusal says why it got no further.
	Envelope *wire.Envelope
	Deadline Deadline
	Key      *wire.KeyRecord
	Heading  wire.Heading
	Mode     wire.ScopeMode
	Body     *wire.ExecutionRequest
	Profile  *profile.Profile
	Timeout  time.Duration
	Refusal  *wire.Error
}

// Received is when the fleet got it, which its sender cannot choose. A query is not stored, and counts from its arrival.
func (r *Request) Received() time.Time {
	if r.Accepted.IsZero() {
		return r.Arrived
	}
	return r.Accepted
}

// Party says whom the request is for.
func (r *Request) Party() capacity.Party {
	return capacity.Party{Tenant: r.Place.Tenant, Agent: r.Place.Agent}
}

// Caller is what a provider is told of the sender.
func (r *Request) Caller() providers.Caller {
	return providers.Caller{Tenant: r.Place.Tenant, Agent: r.Place.Agent, User: r.Heading.User}
}

// TimeSeq rises along the log as Seq does, and goes on rising across a restore of NATS.
func (r *Request) TimeSeq() uint64 { return uint64(r.Accepted.UnixNano()) }

// IsTarget reports whether another request's target_hash names this one, or a retry of it.
func (r *Request) IsTarget(prefix []byte) bool {
	return bytes.HasPrefix(r.Hash[:], prefix) || r.Origin != nil && bytes.HasPrefix(r.Origin.Work[:], prefix)
}

// ClaimedIn reports whether a slot holds the claim of this very entry.
func (r *Request) ClaimedIn(state queue.State) bool {
	return state.Claim != nil && state.Claim.Seq == r.Seq
}

// RestoredIn reports whether a slot holds the claim that a restore wrote for this request.
func (r *Request) RestoredIn(state queue.State) bool {
	return state.Claim != nil && state.Claim.Restored && r.Envelope != nil && state.Claim.Request == r.Envelope.Hash()
}

// NeedsResult is false once the slot has a result, or the claim of a duplicate.
func (r *Request) NeedsResult(state queue.State) bool { return state.Empty() || r.ClaimedIn(state) }

// With returns a copy that has another body and refusal.
func (r *Request) With(body *wire.ExecutionRequest, refusal *wire.Error) *Request {
	changed := *r
	changed.Body, changed.Refusal = body, refusal
	return &changed
}

// WithoutBody returns a copy that takes little memory.
func (r *Request) WithoutBody() *Request {
	small, envelope := r.With(nil, r.Refusal), *r.Envelope
	envelope.Body, small.Envelope = nil, &envelope
	return small
}

// Refused is the result of a request that has not run, and will not.
func Refused(why *wire.Error) *wire.Result {
	return &wire.Result{Status: wire.StatusRefused, Error: why}
}
