package local

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/internal/common/diskusage"
	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/image"
	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
)

// A storage keeps what sandboxes have on the disk: their volumes, and their images in the cache.
type storage struct {
	settings providers.Settings
	user     user
	ids      func() layer.IDs
}

func (s storage) cacheDir() string { return filepath.Join(s.settings.StateDir, "images") }

func (s storage) cache() (*image.Cache, error) {
	images := s.settings.Images
	return image.Open(image.Options{Dir: s.cacheDir(), AuthFile: images.AuthFile, Mirrors: images.Mirrors, CacheMB: images.CacheMB, IDs: s.ids()})
}

// hold returns a sandbox's image, which stays in the cache until the sandbox is destroyed.
func (s storage) hold(ctx context.Context, place host.Place, wanted host.Image, progress func(string)) (*image.Image, error) {
	if wanted.Asked == host.Scratch {
		return &image.Image{Reference: host.Scratch}, nil
	}
	cache, err := s.cache()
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

// RemoveVolume lets go of the image and the snapshots first, since nothing would once the volume has gone.
func (s storage) RemoveVolume(ctx context.Context, place host.Place) error {
	warming.cancel(place)
	if !exists(s.cacheDir()) && archive.RemovePath(place.Volume) == nil {
		return archive.RemovePath(stagingOf(place))
	}
	cache, err := s.cache()
	if err == nil {
		err = cache.Release(holdersOf(place)...)
	}
	return errors.Join(err, s.ids().Remove(ctx, stagingOf(place)), s.ids().Remove(ctx, place.Volume))
}

// isSimple reports whether a volume holds little but jobs' files, all of them the sandbox's one user's.
func isSimple(place host.Place) bool {
	image, _ := place.Image()
	return image.Reference == "" && place.Files() == place.Volume && !exists(lastCaptureOf(place.Volume, volumeStack))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// emptyTemp empties the volume's /tmp, and removes what jobs have changed in that of a writable root.
func (s storage) emptyTemp(ctx context.Context, place host.Place) error {
	if isSimple(place) {
		return archive.Empty(place.Temp())
	}
	var err error
	if isLayered(place) { // or what jobs have removed of the snapshot's would come back
		err = unix.Lsetxattr(place.Temp(), string(changes.TrustedMarks)+"opaque", []byte("y"), 0)
	}
	err = errors.Join(err, s.ids().Empty(ctx, place.Temp()))
	inRoot := filepath.Join(upperOf(place), confine.Temp)
	if info, absent := os.Lstat(inRoot); absent == nil && info.IsDir() {
		err = errors.Join(err, s.ids().Empty(ctx, inRoot))
	}
	return err
}

func (s storage) measure(ctx context.Context, place host.Place) (int64, error) {
	if !isSimple(place) {
		// An overlay's work folder holds nothing for long, and is closed even to its owner.
		return s.ids().DiskUsage(ctx, place.Workspace(), place.Home(), place.Temp(), upperOf(place))
	}
	used, err := diskusage.Of(ctx, place.Volume)
	if !errors.Is(err, fs.ErrPermission) {
		return used, err
	}

	// A job has closed a folder to its owner, who is us. A user namespace of our own opens it.
	attributes := s.user.attributes()
	attributes.AmbientCaps = []uintptr{unix.CAP_DAC_READ_SEARCH}
	cmd := exec.CommandContext(ctx, s.settings.Guest, guest.CommandMeasure, place.Volume)
	cmd.Env, cmd.SysProcAttr = []string{}, &attributes
	said, err := cmd.CombinedOutput()
	if said = bytes.TrimSpace(said); err != nil {
		return 0, fmt.Errorf("measure the volume: %w: %s", err, said)
	}
	return strconv.ParseInt(string(said), 10, 64)
}
