package sandbox

import (
	"cmp"
	"context"
	"slices"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Snapshots is the fleet's store of them. A *snapshot.Service is one.
type Snapshots interface {
	Create(ctx context.Context, draft snapshot.Draft, fill func(providers.LayerWriter) (snapshot.Content, error)) (*snapshot.Record, error)
	Find(ctx context.Context, owner snapshot.Owner, idOrName string) (*snapshot.Record, error)
	Get(ctx context.Context, tenant, agent, id string) (*snapshot.Record, error)
	List(ctx context.Context, owner snapshot.Owner, after uint64, steps bool) (page []wire.SnapshotInfo, next uint64, err error)
	Remove(ctx context.Context, owner snapshot.Owner, idOrName string) (*snapshot.Record, error)
	Layers(tenant string) providers.LayerReader
	Verify(ctx context.Context, tenant string, tree wire.Tree) error
}

// SnapshotOwner returns whose snapshots a request may use.
func SnapshotOwner(r *admission.Request) snapshot.Owner {
	return snapshot.Owner{Tenant: r.Place.Tenant, Agent: r.Place.Agent, User: r.Heading.User}
}

// MayUse reports whether a request's key may use one of its owner's snapshots. A key that
// is held to some profiles gets the files of no other's sessions, unless they have been shared.
func MayUse(r *admission.Request, s wire.SnapshotInfo) bool {
	return s.Shared || r.Key.MayUse(s.Profile)
}

// FindSnapshot looks up an id or a name for a request. One that its sender may not use is not found.
func FindSnapshot(ctx context.Context, store Snapshots, r *admission.Request, idOrName string) (*snapshot.Record, error) {
	found, err := store.Find(ctx, SnapshotOwner(r), idOrName)
	if err == nil && !MayUse(r, found.Info()) {
		return nil, snapshot.NotFound(idOrName)
	}
	return found, err
}

// An Origin is what a sandbox is made from, with every snapshot looked up and judged.
type Origin struct {
	// Snapshot is nil unless it has just been looked up.
	Snapshot *snapshot.Record

	image queue.Image
	base  queue.Base
}

// Resolve looks up what a request would make a new sandbox from. A *wire.Error refuses the request.
func Resolve(ctx context.Context, store Snapshots, r *admission.Request, source admission.Source) (origin Origin, err error) {
	for _, m := range source.Mounts {
		mounted, err := findFor(ctx, store, r, m.Snapshot, r.Body.Terms)
		if err != nil {
			return Origin{}, err
		}
		origin.base.Mounts = append(origin.base.Mounts, queue.Mount{Source: queue.Source{Named: m.Snapshot, ID: mounted.ID}, Path: m.Path})
	}
	if source.Snapshot == "" {
		return origin, nil
	}
	if origin.Snapshot, err = findFor(ctx, store, r, source.Snapshot, r.Body.Terms); err != nil {
		return Origin{}, err
	}
	origin.base = origin.base.On(origin.Snapshot.ID)
	origin.base.Origin = queue.Source{Named: source.Snapshot, ID: origin.Snapshot.ID}
	origin.base.Needs = needsOf(origin.Snapshot, r.Profile)
	if origin.image, err = imageFor(origin.Snapshot, r.Profile); err != nil {
		return Origin{}, err
	}
	if s := origin.Snapshot; s.Image == "" && len(s.Tree.Root) > 0 { // an import brings its whole image
		return origin, nil
	}
	return origin, checkImageSupport(origin.image.Pinned, r.Profile)
}

// ResolveRestore looks up what a request would restore a sandbox to. A *wire.Error refuses the request.
func ResolveRestore(ctx context.Context, store Snapshots, r *admission.Request, sandbox *queue.SandboxRecord) (*snapshot.Record, error) {
	target, err := findFor(ctx, store, r, r.Body.Snapshot, termsOf(sandbox))
	if err != nil {
		return nil, err
	}
	if _, err := imageFor(target, r.Profile); err != nil {
		return nil, err
	}
	if has := sandbox.Image(); needsItsImage(target) && target.Image != has.Pinned {
		return nil, wire.Errorf(wire.CodeInvalidRequest, "the snapshot needs the image %s, and the session keeps the one that it was made with (%s); "+
			"start another session from the snapshot, or destroy this one first", target.Image, cmp.Or(has.Pinned, "none"))
	}
	return target, nil
}

// findFor returns a snapshot that the request's sender may give to a sandbox with these terms.
func findFor(ctx context.Context, store Snapshots, r *admission.Request, idOrName string, terms *wire.Terms) (*snapshot.Record, error) {
	found, err := FindSnapshot(ctx, store, r, idOrName)
	if err != nil {
		return nil, err
	}
	return found, checkConfinement(found, terms)
}

// CheckSource refuses a request that names other snapshots than the session's sandbox was made with. sandbox may be nil.
// What was named then can be named again with no look-up, so it does not matter what has become of the name or the snapshot.
func CheckSource(ctx context.Context, store Snapshots, r *admission.Request, sandbox *queue.SandboxRecord) error {
	source := r.Source()
	if sandbox == nil || source.IsZero() || r.Body.Op == wire.OpFork {
		return nil
	}
	same := func(named string, has queue.Source, otherID string) error {
		if named == has.Named || named == has.ID || named == otherID {
			return nil
		}
		found, err := FindSnapshot(ctx, store, r, named)
		if err != nil || found.ID == has.ID || found.ID == otherID {
			return err
		}
		return wire.Errorf(wire.CodeInvalidRequest, "the session keeps the snapshots and mounts that it was made with, and cannot take %s; "+
			"use another session, or destroy this one", named)
	}
	base := sandbox.Base()
	for _, m := range source.Mounts {
		var has queue.Source
		if i := slices.IndexFunc(base.Mounts, func(other queue.Mount) bool { return other.Path == m.Path }); i >= 0 {
			has = base.Mounts[i].Source
		}
		if err := same(m.Snapshot, has, ""); err != nil {
			return err
		}
	}
	if source.Snapshot == "" {
		return nil
	}
	return same(source.Snapshot, base.Origin, base.Restored)
}

// load describes an origin's snapshots to a provider, or returns nil if it has none. p, if set, must be able to give them to a sandbox.
func (o Origin) load(ctx context.Context, host *Host, place queue.Place, p *profile.Profile) (*providers.Base, error) {
	if o.base.IsZero() {
		return nil, nil
	}
	if p != nil && (!p.Public.Capabilities.Snapshots || len(o.base.Mounts) > 0 && !p.Public.Capabilities.Mounts) {
		return nil, wire.Errorf(wire.CodeCapabilityUnsupported, "the session needs snapshots or mounts, which the provider of profile %q cannot give it", p.Config.Name)
	}
	base := &providers.Base{Serial: o.base.Serial, Layers: host.Snapshots.Layers(place.Tenant), Tenant: place.Tenant}
	for _, m := range o.base.Mounts {
		mounted, err := host.Copies.get(ctx, host.Snapshots, place, m.ID)
		if err != nil {
			return nil, err
		}
		base.Mounts = append(base.Mounts, providers.Mount{Path: m.Path, Volume: mounted.Tree.Volume})
	}
	if o.base.Snapshot == "" {
		return base, nil
	}
	s, err := host.Copies.get(ctx, host.Snapshots, place, o.base.Snapshot)
	if err != nil {
		return nil, err
	}
	if p != nil && o.base.Pending { // the profile may have changed since, or be that of another kind of machine
		if err := checkRunnable(s, p); err != nil {
			return nil, err
		}
	}
	base.Tree, base.Fork = s.Tree, o.base.Snapshot == o.base.Origin.ID
	if s.Image != "" && s.Image == o.image.Pinned || s.Image == "" && len(s.Tree.Root) > 0 { // an import brings its whole image
		base.Config = s.Config
	}
	return base, nil
}

// originOf returns what a sandbox that exists was made from.
func originOf(sandbox *queue.SandboxRecord) Origin {
	return Origin{image: sandbox.Image(), base: sandbox.Base()}
}
