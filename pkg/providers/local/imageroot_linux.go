package local

import (
	"cmp"
	"context"
	"debug/elf"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/common/overlay"
	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An imageRoot prepares the sandboxes that have an image.
type imageRoot struct {
	starter
	settings providers.Settings
	views    *views
	limiter  *limiter
	storage  storage
	ids      func() layer.IDs
	// rootLacks says why the profile's writable root cannot be given, if it has one.
	rootLacks error
}

func (r *imageRoot) ImageSite(writable bool) program.Site {
	settings := r.settings
	settings.WritableRoot = writable
	return program.ImageSite(settings)
}

func (r *imageRoot) PrepareImage(ctx context.Context, place host.Place, wanted host.Image, progress func(string), launch *host.Launch) (*host.Root, error) {
	if r.rootLacks != nil {
		return nil, wire.Errorf(wire.CodePolicyUnenforceable, "this host cannot give writable_root: %v", r.rootLacks)
	}
	if needsLibraries(r.settings.Guest) {
		return nil, wire.Errorf(wire.CodeCapabilityUnsupported, "an image needs a static guest program; the operator can build one with CGO_ENABLED=0")
	}
	held, err := r.storage.hold(ctx, place, wanted, progress)
	if err != nil {
		return nil, err
	}
	volume, err := r.storage.openVolume(place)
	if err != nil {
		return nil, err
	}
	defer volume.close()
	origin, layers := volume.origin, held.Layers
	if origin.RootLowers != nil {
		layers = origin.RootLowers
	}
	// A snapshot's volume has had the image's files already, and the root that was captured with it has had the sandbox's own.
	captured := len(origin.Tree.Volume) > 0
	root := &confine.Root{Writable: r.settings.WritableRoot, New: wanted.Reference == "" && !captured}
	config := cmp.Or(origin.Config, &held.ImageConfig)
	launch.Config.Image = &guest.Image{Env: config.Env, Dir: config.WorkingDir}
	if root.Writable {
		launch.Config.Image.User = cmp.Or(config.User, "root")
		root.Unchanged = isUnchanged(place) && (!captured || origin.RootLowers == nil)
		root.Overlay, err = writableOverlay(r.ids(), layers, place)
	} else {
		root.Overlay, err = r.readOnlyOverlay(layers, place)
	}
	if err != nil {
		return nil, fmt.Errorf("make the root: %w", err)
	}
	if err := r.confineInImage(launch, root); err != nil {
		return nil, err
	}
	if err := r.mountVolumeInImage(place, volume, launch); err != nil {
		return nil, err
	}
	if err := r.mountSnapshots(launch, origin.Mounts); err != nil {
		return nil, err
	}
	wanted.Reference = held.Reference
	return &host.Root{Image: wanted, Writable: root.Writable, Masks: launch.Config.Plan.Masks}, r.limiter.limit(place, launch)
}

func needsLibraries(path string) bool {
	executable, err := elf.Open(path)
	if err != nil {
		return false // its start will say why
	}
	defer func() { _ = executable.Close() }()
	return slices.ContainsFunc(executable.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

// readOnlyOverlay makes up the two layers that an overlay needs with empty folders.
func (r *imageRoot) readOnlyOverlay(layers []string, place host.Place) (overlay.Spec, error) {
	for len(layers) < 2 {
		empty := filepath.Join(place.Run, fmt.Sprint("empty", len(layers)))
		if err := os.Mkdir(empty, 0o755); err != nil {
			return overlay.Spec{}, err
		}
		layers = slices.Concat([]string{empty}, layers)
	}
	return r.ids().Overlay(layers, "", ""), nil
}

func (r *imageRoot) isolateInImage(launch *host.Launch) {
	launch.Attributes.Cloneflags, launch.Attributes.AmbientCaps = namespaces, confine.ImageCapabilities
	r.ids().Prepare(&launch.Attributes)
	launch.Started = r.ids().Finish
}

// confineInImage is confine for a sandbox with an image.
func (r *imageRoot) confineInImage(launch *host.Launch, root *confine.Root) error {
	ids, view := r.ids(), r.views.latest()
	r.startAs(launch, "image "+ids.Key(), r.isolateInImage)
	if ids.Privileged() {
		fd, err := overlay.Mount(root.Overlay)
		if err != nil {
			return fmt.Errorf("mount the image: %w", err)
		}
		root.Tree, root.Overlay = launch.Pass(os.NewFile(uintptr(fd), "root")), overlay.Spec{}
	}
	plan := &confine.Plan{Root: root, Masks: view.sharedMasks(), Files: map[string]string{}}
	launch.Config.Plan = plan
	root.Files, root.Defaults = map[string]string{}, map[string]string{}
	root.Symlinks = map[string]string{"/node_modules": filepath.Join(confine.Home, program.NodeModules)}
	for path, content := range ownFiles {
		switch {
		case !strings.HasPrefix(path, "/etc/"):
			plan.Files[path] = content
		case path == "/etc/hosts", path == "/etc/resolv.conf", !root.Writable && (path == "/etc/passwd" || path == "/etc/group"):
			root.Files[path] = content
		case !root.Writable:
			root.Defaults[path] = content
		}
	}
	return r.completePlan(launch, plan, view)
}

// mountVolumeInImage leaves /tmp and the homes to a writable root.
func (r *imageRoot) mountVolumeInImage(place host.Place, volume *openVolume, launch *host.Launch) error {
	plan := launch.Config.Plan
	folders := map[string]string{wire.Workspace: place.Workspace()}
	if !plan.Root.Writable {
		maps.Copy(folders, map[string]string{confine.Home: place.Home(), confine.Temp: place.Temp(), varTemp: place.Temp()})
		if err := clearMountPoints(place, volume.shown(place.Temp()), plan); err != nil {
			return err
		}
	} else if entries, err := os.ReadDir(volume.shown(place.Home())); err != nil || len(entries) > 0 { // from before the root was writable
		folders[confine.Home] = place.Home()
	}
	for target, source := range folders {
		if r.user.dedicated && isOurs(source) { // or else it is the sandbox's already
			if err := os.Chown(volume.shown(source), r.user.uid, r.user.gid); err != nil {
				return err
			}
		}
		m, _, err := r.openTree(launch, confine.Mount{Source: source, Target: target, Writable: true, Volume: true, Tree: volume.pass(launch, source, target)})
		if err != nil {
			return err
		}
		plan.Mounts = slices.Insert(plan.Mounts, 0, m)
	}
	return nil
}

func isOurs(path string) bool {
	var stat syscall.Stat_t
	return syscall.Lstat(path, &stat) == nil && int(stat.Uid) == os.Geteuid()
}

func (v *view) sharedMasks() (masks []string) {
	for _, c := range v.covers {
		if c.shared {
			masks = append(masks, c.inside)
		}
	}
	return masks
}

// RootIsCurrent does not look for a new hidden path inside, since root can move the folder that holds a share.
func (r *imageRoot) RootIsCurrent(root *host.Root) bool {
	isNew := func(mask string) bool { return !slices.Contains(root.Masks, mask) }
	return root.Writable == r.settings.WritableRoot && !slices.ContainsFunc(r.views.latest().sharedMasks(), isNew)
}
