package admission

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Keys knows which agents' keys the fleet trusts.
type Keys interface {
	// AgentKey returns a *wire.Error for a key that may not act at the place.
	AgentKey(ctx context.Context, place queue.Place, key wire.PublicKey) (*wire.KeyRecord, error)
	OnRevoke(key wire.PublicKey, revoked func()) (stop func())
}

// Slots hold each request's claim, and then its result.
type Slots interface {
	State(ctx context.Context, place queue.Place, slot queue.Slot) (queue.State, error)
	// Swap stores next if the slot still holds prior. It returns what the slot holds now, and whether that is next.
	Swap(ctx context.Context, place queue.Place, slot queue.Slot, prior, next queue.State) (queue.State, bool, error)
	PutPart(ctx context.Context, place queue.Place, part []byte) (wire.Digest, error)
}

// An Admitter admits requests to one worker. An error from it means that it could not
// tell; a request that may not run comes back with its Refusal.
type Admitter struct {
	Keys     Keys
	Slots    Slots
	Trust    *wire.Trust
	Profiles *profile.Set
	// Protocol is the newest that the worker serves.
	Protocol    int
	FirstTenant func() string
	// LostBefore, if set, gives that field of a tenant's record.
	LostBefore func(tenant string) wire.Instant
	Log        zerolog.Logger
}

// Verify checks who sent an entry, and that its scope is theirs. It needs no
// configuration and reads only what every protocol has, so any worker can do it.
func (a *Admitter) Verify(ctx context.Context, e *queue.Entry) (*Request, error) {
	r := &Request{Place: e.Place, Seq: e.Seq, Hints: e.Hints, Accepted: e.Accepted, Arrived: time.Now(), Inherited: e.Inherited}
	err := a.authenticate(ctx, r, e.Message)
	authentic := err == nil
	if refusal, refused := errors.AsType[*wire.Error](err); refused {
		r.Refusal = refusal
		authentic, err = a.wasAuthentic(ctx, r)
	}
	switch {
	case err != nil:
		return nil, err
	case authentic:
		r.ID, r.Hash, r.Slot, r.Origin = r.Envelope.ID, r.Envelope.Hash(), queue.SlotOfID(r.Envelope.ID), r.Envelope.Origin(e.Message)
		r.Lost = e.Restored || e.Seq != 0 && a.LostBefore != nil && r.Envelope.Issued < a.LostBefore(e.Place.Tenant)
	default: // it must not take the slot of an id that is not its own
		r.Hash = wire.MessageDigest(e.Message)
		r.Slot = queue.SlotOf(r.Hash)
	}
	return r, nil
}

func (a *Admitter) authenticate(ctx context.Context, r *Request, message []byte) (err error) {
	if r.Envelope, err = wire.OpenEnvelope(message); err != nil {
		return err
	}
	r.Deadline = deadlineOf(r.Envelope, r.Accepted)
	if r.Key, err = a.Keys.AgentKey(ctx, r.Place, r.Envelope.Key); err != nil {
		return err
	}
	if err := r.Key.CheckTime(r.Received()); err != nil {
		return err
	}
	if r.Heading, err = r.Envelope.Heading(); err != nil {
		return err
	}
	var derives bool
	r.Mode, derives = r.Heading.Address(r.Key, r.Envelope.ID).ModeOf(r.Envelope.Scope)
	if !derives || r.Envelope.Scope != r.Place.Scope {
		return wire.Errorf(wire.CodeUnauthenticated, "the request's scope is not the one that its key, user, profile and session derive")
	}
	return r.Key.Permits(r.Heading)
}

// wasAuthentic reports whether an earlier owner accepted an entry that is refused now. Its claim needs
// a result, and one that has been answered is not denied afresh because its key was narrowed, retired or revoked since.
func (a *Admitter) wasAuthentic(ctx context.Context, r *Request) (bool, error) {
	if r.Envelope == nil || r.Seq == 0 {
		return false, nil
	}
	state, err := a.Slots.State(ctx, r.Place, queue.SlotOfID(r.Envelope.ID))
	if err != nil || r.ClaimedIn(state) || r.RestoredIn(state) {
		return err == nil, err
	}
	keyEnded := r.Refusal == queue.ErrRevoked || r.Key != nil && r.Key.ExpiredAt(r.Received())
	if r.Refusal.Code != wire.CodePermissionDenied && !keyEnded {
		return false, nil
	}
	result, unsigned := state.OpenResult(a.Trust)
	return unsigned == nil && result.Request == r.Envelope.Hash(), nil
}

// Admit verifies an entry, and then judges it by this worker's configuration.
func (a *Admitter) Admit(ctx context.Context, e *queue.Entry) (*Request, error) {
	r, err := a.Verify(ctx, e)
	if err != nil || r.Refusal != nil {
		return r, err
	}
	if err := event.Contain(a.Log, func() error {
		r.Refusal = a.permit(r)
		return nil
	}); err != nil {
		r.Refusal = event.ErrPanicked
	}
	if r.Lost {
		r.Refusal = queue.ErrLost
	}
	return r, nil
}

func (a *Admitter) permit(r *Request) (refusal *wire.Error) {
	var err error
	if r.Body, err = r.Envelope.Request(a.Protocol); err != nil {
		return wire.AsError(err, wire.CodeInternal)
	}
	// However busy its session has been, the deadline is no later than this.
	if refusal := r.Deadline.Check(r.Deadline.CountedFrom(r.Arrived), r.Arrived); refusal != nil {
		return refusal
	}
	r.Profile = a.Profiles.Get(r.Body.Profile)
	switch {
	case !r.Body.Op.NeedsProfile(): // a session can be cancelled and destroyed whatever became of its profile
		return nil
	case r.Profile == nil:
		return wire.Errorf(wire.CodeNotFound, "the session's worker does not serve the profile %.80q", r.Body.Profile)
	case !a.Serves(r.Profile, r.Place.Tenant):
		return wire.NotInAudience(r.Body.Profile, r.Place.Tenant)
	case r.Mode != r.Profile.Public.Scope:
		return wire.Errorf(wire.CodeInvalidRequest, "the request's scope is %s, but that of the profile %q is %s", r.Mode, r.Body.Profile, r.Profile.Public.Scope)
	}
	r.Timeout, refusal = r.Profile.Check(r.Body)
	return refusal
}

// Serves reports whether a profile is open to a tenant.
func (a *Admitter) Serves(p *profile.Profile, tenant string) bool {
	return p.Public.Audience.Includes(tenant, a.FirstTenant())
}
