package sandbox

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// ErrHasSandbox refuses a fork onto a session that is in use.
var ErrHasSandbox = wire.Errorf(wire.CodeInvalidRequest, "the session has a sandbox already, so it cannot become a fork; use another name, restore it, or destroy it first")

// files does the I/O that makes a snapshot of a session's files, or gives it those of a snapshot.
// As with the driver, the Owner must first have kept everyone else away from the provider.
type files struct {
	*driver
	// as is the user that the back end acts as, or nil for the worker itself.
	as *providers.Identity
}

// capture stores the files, whether the sandbox is awake, stopped or only a record. It stores nothing if the draft's id exists.
func (f files) capture(ctx context.Context, draft snapshot.Draft) (*snapshot.Record, error) {
	sandbox := f.sandbox()
	if sandbox == nil {
		return nil, ErrNoSandbox
	}
	draft.Owner = snapshot.Owner{Tenant: f.Place.Tenant, Agent: f.Place.Agent, User: sandbox.User}
	draft.Profile, draft.Session = sandbox.Profile, sandbox.Session
	f.touch()
	return f.host.Snapshots.Create(ctx, draft, func(store providers.LayerWriter) (snapshot.Content, error) {
		captured, err := f.read(ctx, sandbox, store)
		if err == nil && draft.Hidden { // as only a move's is
			err = captured.Immovable
		}
		image := sandbox.Image()
		return snapshot.Content{
			Tree: captured.Tree, Config: captured.Config, Image: image.Pinned, ImageNamed: image.Named, ImageChosen: image.Chosen,
			Architecture: runtime.GOARCH, Provider: sandbox.Provider(), Network: NetworkOf(*termsOf(sandbox)),
		}, err
	})
}

func (f files) read(ctx context.Context, sandbox *queue.SandboxRecord, store providers.LayerWriter) (captured providers.Captured, err error) {
	ref := f.remote.ref(providers.Caller{Tenant: f.Place.Tenant, Agent: f.Place.Agent, User: sandbox.User})
	ref.As = f.as
	if ref.Base, err = originOf(sandbox).load(ctx, f.host, f.Place, nil); err != nil {
		return captured, err
	}
	if sandbox.Base().Pending { // any volume that the provider has is out of date
		whole, err := store.Reuse(ctx, slices.Concat(ref.Base.Tree.Volume, ref.Base.Tree.Root))
		if err == nil && !whole {
			err = wire.Errorf(wire.CodeInternal, "the store has lost a layer of the snapshot that the session is made from")
		}
		return providers.Captured{Tree: ref.Base.Tree, Config: ref.Base.Config}, err
	}
	p := f.host.Profiles.Of(sandbox)
	if p == nil || p.Abilities.Snapshotter == nil {
		return captured, wire.Errorf(wire.CodeCapabilityUnsupported, "the session has a %s sandbox, of which its profile cannot take a snapshot", sandbox.Provider())
	}
	err = f.remote.asOwner(ctx, ref, func(ref providers.Ref) (err error) {
		captured, err = p.Abilities.Snapshotter.Capture(ctx, ref, store)
		return err
	})
	if ref.Base != nil {
		captured.Config = cmp.Or(ref.Base.Config, captured.Config)
	}
	return captured, err
}

// fork gives a session that has no sandbox one that is only a record.
func (f files) fork(r *admission.Request, origin Origin) error {
	return f.Records.Update(f.ctx, func(record *queue.Record) { recordFork(record, r, origin) })
}

// restore stops the sandbox, so that nothing writes after the snapshot which it then keeps. One write of the record
// gives the session its new files, and the provider puts them in place at the next open.
func (f files) restore(ctx context.Context, old *Connection, target string, keep snapshot.Draft) (*snapshot.Record, error) {
	sandbox := f.sandbox()
	if sandbox == nil {
		return nil, ErrNoSandbox
	}
	var ended []wire.Notice // for the case that the rest fails
	if sandbox.Boot != "" {
		ended = append(ended, Restarted("the sandbox was stopped for a restore, which did not finish", sandbox, f.host.Profiles.Of(sandbox)))
	}
	if err := f.endCompute(ctx, old, ended); errors.Is(err, errAbandoned) {
		return nil, wire.Errorf(wire.CodeProviderUnavailable, "the sandbox could not be stopped, so its files are as they were")
	} else if err != nil {
		return nil, err
	}
	kept, err := f.capture(ctx, keep)
	if err != nil {
		return nil, err
	}
	f.disk.over.Store(false)
	return kept, f.saveRecord(func(record *queue.Record) { recordRestore(record, target, kept.ID) })
}
