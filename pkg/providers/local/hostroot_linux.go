package local

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A hostRoot prepares the sandboxes that have the host's programs.
type hostRoot struct {
	starter
	views    *views
	limiter  *limiter
	storage  storage
	site     program.Site
	packaged packagedConfig
	hook     venvHook
}

func newHostRoot(settings providers.Settings, start starter, views *views, limiter *limiter, storage storage) (_ *hostRoot, err error) {
	h := &hostRoot{starter: start, views: views, limiter: limiter, storage: storage}
	h.packaged = packagedConfig{mounter: start.mounter, dir: filepath.Join(settings.StateDir, "etc")}
	h.site = program.Site{
		User: confine.User, Home: confine.Home, Temp: confine.Temp,
		Path: settings.Path, SystemPath: program.SystemPath, Env: settings.Env,
		Shared: slices.Concat(settings.Limits.ReadPaths, settings.Limits.WritePaths),
	}
	if h.site.Toolchain, err = program.FromHost(settings.Toolchain, slices.Concat(settings.Path, program.SystemPath), views.latest().shows); err != nil {
		return nil, err
	}
	for _, dir := range settings.Path {
		if !views.latest().shows(dir) && !isReserved(dir) {
			settings.Log.Warn().Str("path", dir).Msg("a folder on the profile's path is not visible in its sandboxes; add it to fs_allow_read")
		}
	}
	if h.packaged.names, err = copyPackagedConfig("/", h.packaged.dir); err != nil {
		settings.Log.Warn().Err(err).Msg("could not copy the packages' default settings from /etc, so some of the host's programs may not run in sandboxes")
	}
	h.hook.venv = h.site.Venv
	return h, nil
}

// Site goes by the hooks that the running sandbox was started with.
func (h *hostRoot) Site(place host.Place) program.Site {
	site := h.site
	site.VenvHooks = h.hook.recorded(place)
	return site
}

func (h *hostRoot) Prepare(place host.Place, launch *host.Launch) error {
	if err := h.confine(launch); err != nil {
		return err
	}
	volume, err := h.storage.openVolume(place)
	if err != nil {
		return err
	}
	defer volume.close()
	for target, source := range map[string]string{wire.Workspace: place.Workspace(), confine.Home: place.Home(), confine.Temp: place.Temp()} {
		if h.user.dedicated {
			if err := os.Chown(volume.shown(source), h.user.uid, h.user.gid); err != nil {
				return err
			}
		}
		m, err := h.openMount(launch, confine.Mount{Source: source, Target: target, Writable: true, Tree: volume.pass(launch, source, target)})
		if err != nil {
			return err
		}
		// The volume goes first, since a share may lie under /tmp.
		launch.Config.Plan.Mounts = slices.Insert(launch.Config.Plan.Mounts, 0, m)
	}
	if err := clearMountPoints(place, volume.shown(place.Temp()), launch.Config.Plan); err != nil {
		return err
	}
	if err := h.mountSnapshots(launch, volume.origin.Mounts); err != nil {
		return err
	}
	if err := h.hook.record(place); err != nil {
		return err
	}
	return h.limiter.limit(place, launch)
}

// confine sets up all that a profile's sandboxes with the host's programs have in common.
func (h *hostRoot) confine(launch *host.Launch) error {
	h.startAs(launch, "host", h.isolate)
	view := h.views.latest()
	plan := view.plan()
	launch.Config.Plan = plan
	h.hook.plan(plan)
	if err := h.packaged.plan(launch, plan, view); err != nil {
		return err
	}
	return h.completePlan(launch, plan, view)
}

func (h *hostRoot) isolate(launch *host.Launch) {
	launch.Attributes = h.user.attributes()
	launch.Attributes.Cloneflags, launch.Attributes.AmbientCaps = namespaces, confine.Capabilities
}
