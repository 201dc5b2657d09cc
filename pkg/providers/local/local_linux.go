package local

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/image/layer"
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
	var block struct {
		Image string `yaml:"image"`
	}
	settings, err := host.Settle(settings, &block)
	if err != nil {
		return nil, err
	}
	b := &backend{settings: settings, user: hostUser(), cgroups: cgroup.Discover()}
	b.ids = sync.OnceValue(func() layer.IDs { return layer.FindIDs(context.WithoutCancel(ctx)) })
	b.cgroups.Sweep(unscopedGroup, time.Now())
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
		Shared: slices.Concat(settings.Limits.ReadPaths, settings.Limits.WritePaths),
	}
	if b.site.Toolchain, err = program.FromHost(settings.Toolchain, slices.Concat(settings.Path, program.SystemPath), b.views.latest().shows); err != nil {
		return nil, err
	}
	for _, dir := range settings.Path {
		if !b.views.latest().shows(dir) && !isReserved(dir) {
			settings.Log.Warn().Str("path", dir).Msg("a folder on the profile's path is not visible in its sandboxes; add it to fs_allow_read")
		}
	}
	if b.packaged, err = copyPackagedConfig("/", b.packagedDir()); err != nil {
		settings.Log.Warn().Err(err).Msg("could not copy the packages' default settings from /etc, so some of the host's programs may not run in sandboxes")
	}
	if err := b.probe(ctx); err != nil {
		return nil, err
	}
	b.chooseVenvHook(ctx)

	b.warnOfMissingCgroups()
	capabilities, err := b.imageCapabilities(ctx, block.Image)
	if err != nil {
		return nil, err
	}
	capabilities.Isolation, capabilities.Brokered = wire.IsolationNamespaces, true
	capabilities.Transparent = b.transparent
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
	// packaged are the names in the copy of the packages' settings.
	packaged []string
	// ids are those of sandboxes with an image. Finding them can take a process, so only such a sandbox does.
	ids func() layer.IDs
	// rootLacks says why the profile's writable root cannot be given, if it has one.
	rootLacks error
	// transparent says that the kernel lets a sandbox redirect connections.
	transparent bool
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

// confine sets up all that a profile's sandboxes with the host's programs have in common.
func (b *backend) confine(launch *host.Launch) error {
	b.startAs(launch, "host", b.isolate)
	view := b.views.latest()
	plan := view.plan()
	launch.Config.Plan = plan
	b.planVenvHook(plan)
	if err := b.planPackagedConfig(launch, plan, view); err != nil {
		return err
	}
	return b.completePlan(launch, plan, view)
}

func (b *backend) isolate(launch *host.Launch) {
	launch.Attributes = b.user.attributes()
	launch.Attributes.Cloneflags, launch.Attributes.AmbientCaps = namespaces, confine.Capabilities
}

// completePlan adds what a sandbox has with an image and without: the guest, the shares and the scratch folders.
func (b *backend) completePlan(launch *host.Launch, plan *confine.Plan, view *view) error {
	launch.Config.Workspace, launch.Config.Temp, launch.Config.Executable = wire.Workspace, confine.Temp, confine.GuestPath
	plan.ShmBytes = sandbox.ShmBytes(b.settings.Limits)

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
