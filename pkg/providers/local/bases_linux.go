package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/overlay"
	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/image"
	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/scrub"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// bases makes volumes from snapshots.
//
// A fork's volume is layered: an empty upper folder over layers in the cache. That takes the host's root, under whom alone
// an inherited folder can be renamed. Any other is a copy. So is that of a session which is restored or moved, since an
// overlay parts hard links and would leave its files out of disk_mb.
type bases struct {
	storage  storage
	canLayer func() bool
}

func newBases(s storage) *bases {
	return &bases{storage: s, canLayer: sync.OnceValue(func() bool { return s.ids().Privileged() && mountsRenamingOverlay(s) })}
}

// mountsRenamingOverlay is false in a user namespace, and if the state directory is on an overlay or NFS.
func mountsRenamingOverlay(s storage) bool {
	scratch, err := os.MkdirTemp(s.settings.StateDir, "probe-")
	if err != nil {
		return false
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	lower, upper, work := filepath.Join(scratch, "lower"), filepath.Join(scratch, "upper"), filepath.Join(scratch, "work")
	if errors.Join(os.MkdirAll(filepath.Join(lower, "old"), 0o700), os.Mkdir(upper, 0o700), os.Mkdir(work, 0o700)) != nil {
		return false
	}
	spec := s.ids().Overlay([]string{lower}, upper, work)
	spec.Volatile = true
	fd, err := overlay.Mount(spec)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	return unix.Renameat(fd, "old", fd, "new") == nil
}

func (*bases) Serial(place host.Place) (uint64, error) {
	serial, err := os.Readlink(filepath.Join(place.Volume, serialLink))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return strconv.ParseUint(serial, 10, 64)
}

func (b *bases) Fill(ctx context.Context, place host.Place, ref providers.Ref, img host.Image) (err error) {
	base, staging := ref.Base, stagingOf(place)
	layered := base.Fork && len(base.Tree.Volume) > 0 && b.canLayer()
	o, err := b.held(ctx, place, ref, img, origin{Tree: base.Tree}, layered)
	if err != nil {
		return err
	}
	if err := errors.Join(b.storage.ids().Remove(ctx, staging), os.MkdirAll(staging, 0o700)); err != nil {
		return err
	}
	// What stays is no part of the sandbox, and goes at its next start or with it.
	defer func() { _ = b.storage.ids().Remove(context.WithoutCancel(ctx), staging) }()
	if err := os.Symlink(strconv.FormatUint(base.Serial, 10), filepath.Join(staging, serialLink)); err != nil {
		return err
	}
	if layered {
		err = errors.Join(makeUpper(staging, o.Lowers), os.WriteFile(filepath.Join(staging, originFile), wire.Marshal(o), 0o600))
	} else {
		err = b.copyTo(ctx, staging, place, base, o)
	}
	if err != nil {
		return err
	}
	return swap(staging, place.Volume, !layered)
}

func (b *bases) Hold(ctx context.Context, place host.Place, ref providers.Ref, img host.Image) error {
	_ = b.storage.ids().Remove(ctx, stagingOf(place)) // a worker was killed in Fill
	kept, err := readOrigin(place)
	if err != nil {
		return err
	}
	o, layered := kept, isLayered(place)
	if layered && len(o.Tree.Volume) == 0 {
		o.Tree = ref.Base.Tree
	}
	if o, err = b.held(ctx, place, ref, img, o, layered); err != nil || reflect.DeepEqual(o, kept) {
		return err
	}
	return statedir.Write(filepath.Join(place.Volume, originFile), wire.Marshal(o))
}

// lostOrigin works out that of a layered volume again, since it is not synced and a crash of the host may have emptied it.
func (b *bases) lostOrigin(ctx context.Context, place host.Place, ref providers.Ref) (origin, error) {
	if ref.Base == nil {
		return origin{}, errors.New("the volume lies on a snapshot, and nothing says which")
	}
	img, err := place.Image()
	if err != nil {
		return origin{}, err
	}
	return b.held(ctx, place, ref, img, origin{Tree: ref.Base.Tree}, true)
}

func stackOf(base *providers.Base, holder string, layers []wire.Layer) image.Stack {
	return image.Stack{Tenant: base.Tenant, Holder: holder, Layers: layers, Open: base.Layers.Open}
}

// held completes an origin with folders in the cache, which stay there until the sandbox is destroyed.
func (b *bases) held(ctx context.Context, place host.Place, ref providers.Ref, img host.Image, o origin, layered bool) (origin, error) {
	cache, err := b.storage.cache()
	if err != nil {
		return o, err
	}
	base := ref.Base
	o.Config, o.Mounts = base.Config, nil
	if layered {
		if o.Lowers, err = cache.Lowers(ctx, stackOf(base, holderOf(place, volumeStack), o.Tree.Volume), nil); err != nil {
			return o, err
		}
	}
	if len(o.Tree.Root) > 0 {
		beneath, err := b.storage.hold(ctx, place, img, ref.Progress)
		if err != nil {
			return o, err
		}
		if o.RootLowers, err = cache.Lowers(ctx, stackOf(base, holderOf(place, rootStack), o.Tree.Root), beneath.Layers); err != nil {
			return o, err
		}
	}
	for i, m := range base.Mounts {
		source, err := workspaceOf(ctx, cache, stackOf(base, holderOf(place, i), m.Volume))
		if err != nil {
			return o, err
		}
		o.Mounts = append(o.Mounts, confine.Mount{Source: source, Target: m.Path})
	}
	return o, nil
}

// workspaceOf returns the folder that all who mount a stack share.
func workspaceOf(ctx context.Context, cache *image.Cache, stack image.Stack) (string, error) {
	none := wire.Errorf(wire.CodeInvalidRequest, "a snapshot that is to be mounted has no workspace")
	if len(stack.Layers) == 0 {
		return "", none
	}
	flat, err := cache.Flat(ctx, stack)
	if err != nil {
		return "", err
	}
	workspace := filepath.Join(flat, wire.Workspace)
	if info, err := os.Lstat(workspace); err != nil || !info.IsDir() {
		return "", none
	}
	return workspace, nil
}

// makeUpper gives a layered volume its folders, each as the top layer that has it does.
func makeUpper(volume string, lowers []string) error {
	upper := filepath.Join(volume, host.FilledFolder)
	err := errors.Join(os.Mkdir(upper, 0o755), os.Mkdir(filepath.Join(volume, layeredWork), 0o700))
	for _, name := range volumeFolders {
		folder := filepath.Join(upper, name)
		err = errors.Join(err, os.Mkdir(folder, 0o755))
		for _, lower := range slices.Backward(lowers) {
			if info, absent := os.Lstat(filepath.Join(lower, name)); absent == nil && info.IsDir() {
				stat, _ := info.Sys().(*syscall.Stat_t)
				err = errors.Join(err, os.Chown(folder, int(stat.Uid), int(stat.Gid)), os.Chmod(folder, info.Mode()), os.Chtimes(folder, info.ModTime(), info.ModTime()))
				break
			}
		}
	}
	return err
}

// copyTo fills a plain volume, and notes its files as captured, so that its first snapshot stores only what has changed.
func (b *bases) copyTo(ctx context.Context, volume string, place host.Place, base *providers.Base, o origin) error {
	cache, err := b.storage.cache()
	if err != nil {
		return err
	}
	defer func() { _ = cache.Release(holderOf(place, blobsHold)) }() // or else it goes with the sandbox
	if layers := base.Tree.Volume; len(layers) > 0 {
		files := filepath.Join(volume, host.FilledFolder)
		if err := cache.Copy(ctx, stackOf(base, holderOf(place, blobsHold), layers), nil, files); err != nil {
			return err
		}
		if err := makeVolumeFolders(files); err != nil {
			return err
		}
		index, err := b.storage.ids().Scan(ctx, layer.Source{Dir: files, Names: volumeFolders, Skip: scrub.NotInVolume})
		if err != nil {
			return fmt.Errorf("list the snapshot's files: %w", err)
		}
		lastCapture{Layers: layers, Index: index}.keep(volume, volumeStack)
		alias(volume, volumeStack, footing(volumeStack))
	}
	return statedir.Write(filepath.Join(volume, originFile), wire.Marshal(o))
}

// makeVolumeFolders refuses a layer that has put something else in the place of one, since the worker would follow a symlink.
func makeVolumeFolders(files string) error {
	for _, name := range volumeFolders {
		folder := filepath.Join(files, name)
		if err := os.Mkdir(folder, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if info, err := os.Lstat(folder); err != nil || !info.IsDir() {
			return wire.Errorf(wire.CodeInvalidRequest, "the snapshot is damaged: its %s is not a folder", name)
		}
	}
	return nil
}

// swap puts one folder in the place of another in one step. Any that was there takes the first one's name.
func swap(from, to string, durably bool) error {
	var flags uint
	if exists(to) {
		flags = unix.RENAME_EXCHANGE
	}
	if err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, flags); err != nil {
		return fmt.Errorf("put the new volume in place: %w", err)
	}
	if !durably {
		return nil
	}
	parent, err := os.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	defer parent.Close()
	return parent.Sync()
}
