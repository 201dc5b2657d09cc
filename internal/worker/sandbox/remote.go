package sandbox

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/pool"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

// maxGenerationBoost is beyond the writes that any fleet makes between a back-up and its restore.
const maxGenerationBoost = 1 << 36

// A remote calls a provider on behalf of the session's rightful owner, and of no other.
type remote struct {
	session Session
	host    *Host
	// boost is added to the generation. A sandbox knows its owners by their revisions of the
	// record, and those start again from lower numbers when NATS is restored from a back-up.
	boost atomic.Uint64
}

// ref names the session's sandbox to its provider.
func (r *remote) ref(caller providers.Caller) providers.Ref {
	ref := providers.Ref{Scope: r.session.Place.Scope, Generation: r.session.Generation + r.boost.Load(), Caller: caller}
	if sandbox := r.session.Records.Record().Sandbox; sandbox != nil {
		ref.Handle, ref.Scope = providers.Handle(sandbox.Handle), *cmp.Or(sandbox.Alias, &ref.Scope)
		ref.Image = sandbox.Image().Pinned
	}
	return ref
}

// asOwner makes a call that carries the generation. A sandbox that has seen a newer one is offered
// a higher one, for as long as a write of the record shows that the session is still ours.
func (r *remote) asOwner(ctx context.Context, ref providers.Ref, call func(providers.Ref) error) error {
	for {
		boost := r.boost.Load()
		ref.Generation = r.session.Generation + boost
		if err := call(ref); !errors.Is(err, providers.ErrSuperseded) || boost >= maxGenerationBoost {
			return err
		}
		if err := r.session.Records.Update(ctx, func(*queue.Record) {}); err != nil {
			return err
		}
		// Every owner takes the same steps, so a later one never needs a higher step than an earlier one.
		r.boost.Store(max(1, 2*boost))
	}
}

// open is the provider's Open.
func (r *remote) open(ctx context.Context, provider providers.Provider, ref providers.Ref) (sandbox providers.Sandbox, err error) {
	err = r.asOwner(ctx, ref, func(ref providers.Ref) (err error) {
		sandbox, err = provider.Open(ctx, ref)
		return err
	})
	return sandbox, err
}

// openOrRestart is open, and stops a sandbox that does not answer before it tries once more.
func (r *remote) openOrRestart(ctx context.Context, provider providers.Provider, ref providers.Ref) (providers.Sandbox, error) {
	sandbox, err := r.open(ctx, provider, ref)
	if !errors.Is(err, providers.ErrUnresponsive) || ref.Handle == "" {
		return sandbox, err
	}
	r.session.Log.Warn().Err(err).Msg("restarting a sandbox that does not answer")
	if err := r.cleanUp(ctx, providers.Provider.Stop); err != nil {
		return nil, err
	}
	return r.open(ctx, provider, ref)
}

// cleanUp stops or destroys the sandbox, but never on a stale lease: by then it may be another worker's.
func (r *remote) cleanUp(ctx context.Context, step func(providers.Provider, context.Context, providers.Handle) error) error {
	if err := r.host.AwaitLease(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, pool.CleanupTimeout)
	defer cancel()
	sandbox := r.session.Records.Record().Sandbox
	return event.Contain(r.session.Log, func() error {
		provider, err := r.host.Profiles.ProviderOf(ctx, sandbox)
		if err != nil {
			return err
		}
		return step(provider, ctx, providers.Handle(sandbox.Handle))
	})
}

// destroy removes the sandbox. One that is only a record has no handle, but a start that was cut short may have left a volume.
func (r *remote) destroy(ctx context.Context) error {
	if !r.session.Records.Record().Sandbox.Unplaced() {
		return r.cleanUp(ctx, providers.Provider.Destroy)
	}
	scope := r.ref(providers.Caller{}).Scope
	return r.cleanUp(ctx, func(provider providers.Provider, ctx context.Context, _ providers.Handle) error {
		listings, err := provider.List(ctx)
		for _, listing := range listings {
			if listing.Scope == scope {
				err = errors.Join(err, provider.Destroy(ctx, listing.Handle))
			}
		}
		return err
	})
}
