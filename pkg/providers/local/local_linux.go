package local

import (
	"context"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/cgroup"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const namespaces = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID |
	syscall.CLONE_NEWNET | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS

// New is the providers.Factory of the type local. It starts a throwaway
// sandbox, so that a host which cannot have one is reported at once.
func New(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	made, _, err := providers.Make(ctx, newProvider, settings) // so that a wrapper inherits its abilities
	return made, err
}

func newProvider(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	settings, err := host.Settle(settings)
	if err != nil {
		return nil, err
	}
	b := &backend{settings: settings, user: hostUser(), cgroups: cgroup.Discover()}
	if unit := b.cgroups.Undelegated; unit != "" {
		settings.Log.Warn().Str("event", "config_warning").Msgf("the systemd unit %s is not delegated, so systemd may lift the sandboxes' limits, "+
			"or stop the worker when a job passes memory_mb; use the units in deploy/systemd, or set Delegate=yes", unit)
	}
	if b.views, err = newViews(settings); err != nil {
		return nil, err
	}
	b.site = program.Site{
		User: confine.User, Home: confine.Home, Temp: confine.Temp,
		Path: settings.Path, SystemPath: program.SystemPath, Env: settings.Env,
	}
	if b.site.Toolchain, err = program.FromHost(settings.Toolchain, slices.Concat(settings.Path, program.SystemPath), b.views.latest().shows); err != nil {
		return nil, err
	}
	for _, dir := range settings.Path {
		if !b.views.latest().shows(dir) && !isReserved(dir) {
			settings.Log.Warn().Str("path", dir).Msg("a folder on the profile's path is not visible in its sandboxes; add it to fs_allow_read")
		}
	}
	if err := b.probe(ctx); err != nil {
		return nil, err
	}
	b.chooseVenvHook(ctx)

	b.warnOfMissingCgroups()
	capabilities := b.site.Capabilities()
	capabilities.Isolation, capabilities.Brokered = wire.IsolationNamespaces, true
	capabilities.Enforces = append(b.enforcedLimits(), wire.LimitDisk, wire.LimitNetwork, wire.LimitFSRead, wire.LimitFSWrite)
	return metered{host.New(settings, capabilities, b), b}, nil
}

type backend struct {
	settings providers.Settings
	user     user
	views    *views
	hooks    program.VenvHooks
	site     program.Site
	cgroups  cgroup.Host
}

func (b *backend) Prepare(place host.Place, launch *host.Launch) error {
	if err := b.confine(launch); err != nil {
		return err
	}
	for target, source := range map[string]string{wire.Workspace: place.Workspace(), confine.Home: place.Home(), confine.Temp: place.Temp()} {
		if b.user.dedicated {
			if err := os.Lchown(source, b.user.uid, b.user.gid); err != nil {
				return err
			}
		}
		m, err := b.openMount(launch, confine.Mount{Source: source, Target: target, Writable: true})
		if err != nil {
			return err
		}
		// The volume goes first, since a share may lie under /tmp.
		launch.Config.Plan.Mounts = slices.Insert(launch.Config.Plan.Mounts, 0, m)
	}
	if err := clearMountPoints(place, launch.Config.Plan); err != nil {
		return err
	}
	if err := b.recordVenvHook(place); err != nil {
		return err
	}
	return b.limit(place, launch)
}

// confine sets up all that a profile's sandboxes have in common.
func (b *backend) confine(launch *host.Launch) error {
	launch.Attributes = b.user.attributes()
	launch.Attributes.Cloneflags, launch.Attributes.AmbientCaps = namespaces, confine.Capabilities
	launch.Config.Workspace, launch.Config.Temp, launch.Config.Executable = wire.Workspace, confine.Temp, confine.GuestPath
	view := b.views.latest()
	plan := view.plan()
	b.planVenvHook(plan)
	plan.ShmBytes = sandbox.ShmBytes(b.settings.Limits)
	launch.Config.Plan = plan

	guest, err := b.openMount(launch, confine.Mount{Source: b.settings.Guest, Target: confine.GuestPath})
	if err != nil {
		return err
	}
	plan.Mounts = append(plan.Mounts, guest)
	launch.Path = b.settings.Guest
	if guest.Tree != 0 {
		launch.Path = fmt.Sprintf("/proc/self/fd/%d", guest.Tree) // its path may be closed to the sandbox's user
	}
	for _, share := range view.shares {
		m, err := b.openMount(launch, share)
		if err != nil {
			return err
		}
		plan.Mounts = append(plan.Mounts, m)
	}
	return nil
}

// Kill relies on the kernel, which ends all of a pid namespace before its pid 1.
func (*backend) Kill(ctx context.Context, guest process.Identity, _ process.Family) error {
	return guest.Kill(ctx)
}
