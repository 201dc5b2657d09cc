package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandyard-project/sandyard/internal/common/overlay"
	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
)

// upperOf returns the folder that holds what jobs have changed in a writable root.
func upperOf(place host.Place) string { return filepath.Join(place.Volume, "root") }

// isUnchanged reports whether the sandbox has yet to start with a writable root, which always leaves something in its upper folder.
func isUnchanged(place host.Place) bool {
	entries, err := os.ReadDir(upperOf(place))
	return errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0
}

// writableOverlay is not volatile, so that a job's fsync does what it promises.
func writableOverlay(ids layer.IDs, layers []string, place host.Place) (overlay.Spec, error) {
	upper, work := upperOf(place), filepath.Join(place.Volume, "work")
	err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o700))
	if len(layers) == 0 {
		layers = []string{filepath.Join(place.Run, "empty")}
		err = errors.Join(err, os.Mkdir(layers[0], 0o755))
	}
	return ids.Overlay(layers, upper, work), err
}

// checkWritableRoot starts a sandbox in an image of one file, which is in the way of /proc.
// An overlay that mounts may still be unable to put a folder in a file's place.
func checkWritableRoot(ctx context.Context, images *imageRoot, prober prober) (err error) {
	ids := images.ids()
	if err := ids.Lacks(); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(images.settings.StateDir, "probe-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, ids.Remove(context.WithoutCancel(ctx), scratch)) }()
	lower := filepath.Join(scratch, "image")
	file := filepath.Join(lower, "proc")
	if err := errors.Join(os.Mkdir(lower, 0o755), os.WriteFile(file, nil, 0o644), os.Lchown(file, images.user.uid, images.user.gid)); err != nil {
		return err
	}
	root := &confine.Root{Writable: true}
	if root.Overlay, err = writableOverlay(ids, []string{lower}, host.Place{Volume: scratch}); err != nil {
		return err
	}
	if err := prober.try(ctx, func(launch *host.Launch) error { return images.confineInImage(launch, root) }); errors.Is(err, errLentShare) {
		return err
	} else if err != nil {
		return fmt.Errorf("a sandbox could not use an overlay in %s, which has to be on a local file system with extended attributes, "+
			"such as ext4 or XFS, and not on an overlay or NFS: %w", images.settings.StateDir, err)
	}
	return nil
}
