package local

import (
	"context"
	"fmt"
	"sync"

	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// New is the providers.Factory of the type local. It starts a throwaway
// sandbox, so that a host which cannot have one is reported at once.
func New(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	made, _, err := providers.Make(ctx, newProvider, settings) // so that a wrapper inherits its abilities
	return made, err
}

func newProvider(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	var block struct {
		Image string `yaml:"image"`
	}
	settings, err := host.Settle(settings, &block)
	if err != nil {
		return nil, err
	}
	// Finding the ids of sandboxes with an image can take a process, so only such a sandbox does.
	ids := sync.OnceValue(func() layer.IDs { return layer.FindIDs(context.WithoutCancel(ctx)) })
	start := starter{mounter{hostUser(), settings.Guest}, sandbox.ShmBytes(settings.Limits)}
	b := backend{limiter: newLimiter(settings, start.mounter, ids), storage: storage{settings, start.user, ids}}
	if b.views, err = newViews(settings); err != nil {
		return nil, err
	}
	if b.hostRoot, err = newHostRoot(settings, start, b.views, b.limiter, b.storage); err != nil {
		return nil, err
	}
	b.imageRoot = &imageRoot{starter: start, settings: settings, views: b.views, limiter: b.limiter, storage: b.storage, ids: ids}
	b.bases = newBases(b.storage)

	prober := prober{b.limiter, settings.Log}
	transparent, err := prober.probe(ctx, b.confine)
	if err != nil {
		return nil, err
	}
	b.hook.choose(b.views.latest().shares, func() error { return prober.try(ctx, b.confine) })
	b.warnOfMissingCgroups()
	can, err := offer(b.site, b.ImageSite(settings.WritableRoot), block.Image, settings.SessionImages)
	if err != nil {
		return nil, err
	}
	if settings.WritableRoot {
		b.rootLacks = checkWritableRoot(ctx, b.imageRoot, prober)
		can.WritableRoot = b.rootLacks == nil
	}
	can.Isolation, can.Images, can.Brokered, can.Transparent = wire.IsolationNamespaces, true, true, transparent
	can.Snapshots, can.Mounts = true, true
	can.Enforces = append(b.enforcedLimits(), wire.LimitDisk, wire.LimitNetwork, wire.LimitFSRead, wire.LimitFSWrite)
	return provider{host.New(settings, can, b), settings, b, prober}, nil
}

// offer returns what the profile's sandboxes can run, given local.image.
func offer(onHost, inImage program.Site, image string, sessionImages bool) (can wire.Capabilities, err error) {
	switch {
	case image != "":
		can = inImage.Capabilities()
		if can.DefaultImage, err = guard.NormaliseImage(image); err != nil {
			return can, fmt.Errorf("local.image: %w", err)
		}
		return can, nil
	case sessionImages:
		return onHost.With(inImage.Toolchain).Capabilities(), nil
	}
	return onHost.Capabilities(), nil
}

// A backend has each of its parts answer for its own share of host.Backend, host.ImageBackend and host.BaseBackend.
type backend struct {
	*hostRoot
	*imageRoot
	*views
	*limiter
	storage
	*bases
}

var (
	_ host.ImageBackend = backend{}
	_ host.BaseBackend  = backend{}
)

// Kill relies on the kernel, which ends all of a pid namespace before its pid 1.
func (backend) Kill(ctx context.Context, guest process.Identity, _ process.Family) error {
	return guest.Kill(ctx)
}
