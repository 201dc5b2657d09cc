package local

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/cgroup"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/pause"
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
	if err := p.resume(handleOf(ref)); err != nil {
		return nil, err
	}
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

// resume ends a pause whose worker was killed along with its children. A frozen process cannot even be killed.
func (p provider) resume(handle providers.Handle) error {
	place, err := host.PlaceOf(p.settings.StateDir, handle)
	if err != nil {
		return nil // nothing runs under a name that is not one of ours
	}
	return pause.Resume(filepath.Join(place.Run, pauseFile))
}

func (p provider) Capture(ctx context.Context, ref providers.Ref, store providers.LayerWriter) (providers.Captured, error) {
	place, err := host.PlaceOf(p.settings.StateDir, handleOf(ref))
	if err != nil {
		return providers.Captured{}, err
	}
	return capture{p.backend.bases, place, store, ref.Base}.run(ctx, ref, p.backend.pausable(place))
}

func (p provider) Destroy(ctx context.Context, handle providers.Handle) error {
	return errors.Join(p.resume(handle), p.Provider.Destroy(ctx, handle))
}

func (p provider) Stop(ctx context.Context, handle providers.Handle) error {
	err := errors.Join(p.resume(handle), p.Provider.Stop(ctx, handle))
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
