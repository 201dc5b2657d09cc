package local

import (
	"bytes"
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
	"github.com/sandyard-project/sandyard/internal/common/diskusage"
	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
)

// metered adds providers.Meter and providers.RootChecker to the provider.
type metered struct {
	host.Provider
	backend *backend
}

func (m metered) Stop(ctx context.Context, handle providers.Handle) error {
	err := m.Provider.Stop(ctx, handle)
	if place, notOurs := host.PlaceOf(m.backend.settings.StateDir, handle); err == nil && notOurs == nil {
		sandbox.EmptyTempIfFull(ctx, m.backend.settings, m, handle, func() error { return m.backend.emptyTemp(ctx, place) })
	}
	return err
}

// emptyTemp empties the volume's /tmp, and removes what jobs have changed in that of a writable root.
func (b *backend) emptyTemp(ctx context.Context, place host.Place) error {
	if image, _ := place.Image(); image.Reference == "" {
		return archive.Empty(place.Temp())
	}
	err := b.ids().Empty(ctx, place.Temp())
	inRoot := filepath.Join(upperOf(place), confine.Temp)
	if info, absent := os.Lstat(inRoot); absent == nil && info.IsDir() {
		err = errors.Join(err, b.ids().Empty(ctx, inRoot))
	}
	return err
}

func (m metered) DiskUsage(ctx context.Context, handle providers.Handle) (int64, error) {
	place, err := host.PlaceOf(m.backend.settings.StateDir, handle)
	if err != nil {
		return 0, err
	}
	if image, _ := place.Image(); image.Reference != "" {
		// An overlay's work folder holds nothing for long, and is closed even to its owner.
		return m.backend.ids().DiskUsage(ctx, place.Workspace(), place.Home(), place.Temp(), upperOf(place))
	}
	used, err := diskusage.Of(ctx, place.Volume)
	if !errors.Is(err, fs.ErrPermission) {
		return used, err
	}

	// A job has closed a folder to its owner, who is us. A user namespace of our own opens it.
	attributes := m.backend.user.attributes()
	attributes.AmbientCaps = []uintptr{unix.CAP_DAC_READ_SEARCH}
	cmd := exec.CommandContext(ctx, m.backend.settings.Guest, guest.CommandMeasure, place.Volume)
	cmd.Env, cmd.SysProcAttr = []string{}, &attributes
	said, err := cmd.CombinedOutput()
	if said = bytes.TrimSpace(said); err != nil {
		return 0, fmt.Errorf("measure the volume: %w: %s", err, said)
	}
	return strconv.ParseInt(string(said), 10, 64)
}
