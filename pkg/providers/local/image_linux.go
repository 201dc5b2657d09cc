package local

import (
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/common/overlay"
	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/image"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// imageCapabilities returns what the profile's sandboxes can run, given local.image.
func (b *backend) imageCapabilities(ctx context.Context, reference string) (can wire.Capabilities, err error) {
	inImage := b.ImageSite(b.settings.WritableRoot).Toolchain
	switch {
	case reference != "":
		can = inImage.Capabilities()
		if can.DefaultImage, err = guard.NormaliseImage(reference); err != nil {
			return can, fmt.Errorf("local.image: %w", err)
		}
	case b.settings.SessionImages:
		can = b.site.With(inImage).Capabilities()
	default:
		can = b.site.Capabilities()
	}
	can.Images = true
	if b.settings.WritableRoot {
		b.rootLacks = b.checkWritableRoot(ctx)
		can.WritableRoot = b.rootLacks == nil
	}
	return can, nil
}

func (b *backend) ImageSite(writable bool) program.Site {
	settings := b.settings
	settings.WritableRoot = writable
	return program.ImageSite(settings)
}

func (b *backend) cacheDir() string { return filepath.Join(b.settings.StateDir, "images") }

func (b *backend) cache() (*image.Cache, error) {
	images := b.settings.Images
	return image.Open(image.Options{Dir: b.cacheDir(), AuthFile: images.AuthFile, Mirrors: images.Mirrors, CacheMB: images.CacheMB, IDs: b.ids()})
}

// hold returns a sandbox's image, which stays in the cache until the sandbox is destroyed.
func (b *backend) hold(ctx context.Context, place host.Place, wanted host.Image, progress func(string)) (*image.Image, error) {
	cache, err := b.cache()
	if err != nil {
		return nil, err
	}
	holder := place.Scope.String()
	if wanted.Reference != "" {
		if held, err := cache.Held(holder); err == nil && held.Reference == wanted.Reference {
			return held, nil
		}
	}
	return cache.Get(ctx, image.Request{Reference: cmp.Or(wanted.Reference, wanted.Asked), Tenant: wanted.Tenant, Holder: holder, Progress: progress})
}

func (b *backend) PrepareImage(ctx context.Context, place host.Place, wanted host.Image, progress func(string), launch *host.Launch) (*host.Root, error) {
	if b.rootLacks != nil {
		return nil, wire.Errorf(wire.CodePolicyUnenforceable, "this host cannot give writable_root: %v", b.rootLacks)
	}
	if needsLibraries(b.settings.Guest) {
		return nil, wire.Errorf(wire.CodeCapabilityUnsupported, "an image needs a static guest program; the operator can build one with CGO_ENABLED=0")
	}
	held, err := b.hold(ctx, place, wanted, progress)
	if err != nil {
		return nil, err
	}
	root := &confine.Root{Writable: b.settings.WritableRoot, New: wanted.Reference == ""}
	launch.Config.Image = &guest.Image{Env: held.Env, Dir: held.WorkingDir}
	if root.Writable {
		launch.Config.Image.User = cmp.Or(held.User, "root")
		root.Unchanged = isUnchanged(place)
		root.Overlay, err = b.writableOverlay(held.Layers, place)
	} else {
		root.Overlay, err = b.readOnlyOverlay(held.Layers, place)
	}
	if err != nil {
		return nil, fmt.Errorf("make the root: %w", err)
	}
	if err := b.confineInImage(launch, root); err != nil {
		return nil, err
	}
	if err := b.mountVolumeInImage(place, launch); err != nil {
		return nil, err
	}
	wanted.Reference = held.Reference
	return &host.Root{Image: wanted, Writable: root.Writable, Masks: launch.Config.Plan.Masks}, b.limit(place, launch)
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
func (b *backend) readOnlyOverlay(layers []string, place host.Place) (overlay.Spec, error) {
	for len(layers) < 2 {
		empty := filepath.Join(place.Run, fmt.Sprint("empty", len(layers)))
		if err := os.Mkdir(empty, 0o755); err != nil {
			return overlay.Spec{}, err
		}
		layers = slices.Concat([]string{empty}, layers)
	}
	return b.ids().Overlay(layers, "", ""), nil
}

func (b *backend) isolateInImage(launch *host.Launch) {
	launch.Attributes.Cloneflags, launch.Attributes.AmbientCaps = namespaces, confine.ImageCapabilities
	b.ids().Prepare(&launch.Attributes)
	launch.Started = b.ids().Finish
}

// confineInImage is confine for a sandbox with an image.
func (b *backend) confineInImage(launch *host.Launch, root *confine.Root) error {
	ids, view := b.ids(), b.views.latest()
	b.startAs(launch, "image "+ids.Key(), b.isolateInImage)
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
	return b.completePlan(launch, plan, view)
}

// mountVolumeInImage leaves /tmp and the homes to a writable root.
func (b *backend) mountVolumeInImage(place host.Place, launch *host.Launch) error {
	plan := launch.Config.Plan
	folders := map[string]string{wire.Workspace: place.Workspace()}
	if !plan.Root.Writable {
		maps.Copy(folders, map[string]string{confine.Home: place.Home(), confine.Temp: place.Temp(), varTemp: place.Temp()})
		if err := clearMountPoints(place, plan); err != nil {
			return err
		}
	} else if entries, err := os.ReadDir(place.Home()); err != nil || len(entries) > 0 { // from before the root was writable
		folders[confine.Home] = place.Home()
	}
	for target, source := range folders {
		if b.user.dedicated && isOurs(source) { // or else it is the sandbox's already
			if err := os.Lchown(source, b.user.uid, b.user.gid); err != nil {
				return err
			}
		}
		m, _, err := b.openTree(launch, confine.Mount{Source: source, Target: target, Writable: true, Volume: true})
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
func (b *backend) RootIsCurrent(root *host.Root) bool {
	isNew := func(mask string) bool { return !slices.Contains(root.Masks, mask) }
	return root.Writable == b.settings.WritableRoot && !slices.ContainsFunc(b.views.latest().sharedMasks(), isNew)
}

// RemoveVolume lets go of the image first, since nothing would once the volume has gone.
func (b *backend) RemoveVolume(ctx context.Context, place host.Place) error {
	if _, err := os.Lstat(b.cacheDir()); errors.Is(err, fs.ErrNotExist) && archive.RemovePath(place.Volume) == nil {
		return nil
	}
	cache, err := b.cache()
	if err == nil {
		err = cache.Release(place.Scope.String())
	}
	return errors.Join(err, b.ids().Remove(ctx, place.Volume))
}
