package local

import (
	"cmp"
	"context"
	"errors"

	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/cgroup"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A provider adds providers.Meter, providers.RootChecker and providers.Snapshotter to what it shares with subprocess.
type provider struct {
	host.Provider
	settings providers.Settings
	backend  backend
	prober   prober
}

// Capabilities adds the memory limit that the guest polls. The inner provider
// is not told of it, since that would change its running sandboxes' fingerprint.
func (p provider) Capabilities() wire.Capabilities {
	can := p.Provider.Capabilities()
	if !p.backend.cgroups.Has(cgroup.Memory) {
		can.Enforces = append([]wire.Limit{wire.LimitMemory}, can.Enforces...)
	}
	return can
}

func (p provider) Open(ctx context.Context, ref providers.Ref) (providers.Sandbox, error) {
	if ref.Base != nil && !ref.Existing {
		if err := checkMounts(ref.Base.Mounts, p.backend.latest()); err != nil {
			return nil, err
		}
	}
	return p.Provider.Open(ctx, ref)
}

func handleOf(ref providers.Ref) providers.Handle {
	return cmp.Or(ref.Handle, providers.Handle(ref.Scope.String()))
}

func (p provider) Capture(ctx context.Context, ref providers.Ref, store providers.LayerWriter) (providers.Captured, error) {
	place, err := host.PlaceOf(p.settings.StateDir, handleOf(ref))
	if err != nil {
		return providers.Captured{}, err
	}
	paused := func(do func() error) error { return p.whilePaused(ctx, ref, place, do) }
	return capture{p.backend.bases, place, store, ref.Base}.run(ctx, ref, paused)
}

// whilePaused calls do while none of a sandbox's jobs runs. Only its guest can stop them all at once.
func (p provider) whilePaused(ctx context.Context, ref providers.Ref, place host.Place, do func() error) error {
	if place.Guest() == (process.Identity{}) {
		return do()
	}
	if sandbox.GuestOf(place.Run) == nil {
		ref.Existing = true
		s, err := p.Open(ctx, ref)
		if errors.Is(err, providers.ErrGone) {
			return do()
		}
		if err != nil {
			return err
		}
		defer func() { _ = s.Close() }()
	}
	guest := sandbox.GuestOf(place.Run)
	switch {
	case guest == nil:
		return providers.ErrUnresponsive
	case !guest.Pauses():
		return providers.ErrNeedsStop
	}
	return guest.WhilePaused(ctx, do)
}

func (p provider) Stop(ctx context.Context, handle providers.Handle) error {
	err := p.Provider.Stop(ctx, handle)
	if place, notOurs := host.PlaceOf(p.settings.StateDir, handle); err == nil && notOurs == nil {
		sandbox.EmptyTempIfFull(ctx, p.settings, p, handle, func() error { return p.backend.emptyTemp(ctx, place) })
	}
	return err
}

func (p provider) DiskUsage(ctx context.Context, handle providers.Handle) (int64, error) {
	place, err := host.PlaceOf(p.settings.StateDir, handle)
	if err != nil {
		return 0, err
	}
	return p.backend.measure(ctx, place)
}

func (p provider) CheckWritableRoot(ctx context.Context) error {
	if p.settings.WritableRoot {
		return p.backend.rootLacks
	}
	return checkWritableRoot(ctx, p.backend.imageRoot, p.prober)
}
