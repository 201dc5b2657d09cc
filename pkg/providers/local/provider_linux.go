package local

import (
	"context"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/cgroup"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A provider adds providers.Meter and providers.RootChecker to what it shares with subprocess.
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
