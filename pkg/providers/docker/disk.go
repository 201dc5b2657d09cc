package docker

import (
	"context"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/system"

	"github.com/sandyard-project/sandyard/internal/common/diskusage"
	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
)

// DiskUsage implements providers.Meter. The engine's own report would walk every volume and image that it has.
func (p *provider) DiskUsage(ctx context.Context, handle providers.Handle) (int64, error) {
	b, ours := p.boxNamed(handle)
	if !ours {
		return 0, nil
	}
	v, err := p.engine.VolumeInspect(ctx, b.name)
	if err != nil {
		return 0, unlessGone(err)
	}
	if _, err := os.Stat(path.Join(v.Mountpoint, guestFile)); err == nil && strings.HasPrefix(p.engine.DaemonHost(), "unix://") {
		if used, err := diskusage.Of(ctx, folders(v.Mountpoint)...); err == nil {
			return used, nil
		}
	}
	return p.measureOnEngine(ctx, b)
}

func localDataDir(host string, info system.Info) string {
	if _, err := os.Stat(info.DockerRootDir); err != nil || !strings.HasPrefix(host, "unix://") {
		return ""
	}
	return info.DockerRootDir
}

// hostVolume returns nil for an engine on another machine. The path is derived, to spare each start a request.
func (p *provider) hostVolume(b box) *providers.Volume {
	if p.dataDir == "" {
		return nil
	}
	volumes := path.Join(p.dataDir, "volumes")
	volume := &providers.Volume{Disk: volumes, Folders: folders(path.Join(volumes, b.name, "_data"))}
	if _, err := os.Stat(volumes); err != nil { // it may be closed to all but root
		volume.Disk = p.dataDir
	}
	return volume
}

func folders(volume string) []string {
	return []string{
		path.Join(volume, container.WorkspaceFolder), path.Join(volume, container.HomeFolder), path.Join(volume, container.TempFolder), path.Join(volume, rootFolder),
	}
}

// measureOnEngine is for a volume that the worker cannot read.
func (p *provider) measureOnEngine(ctx context.Context, b box) (int64, error) {
	said, err := p.runOnVolume(ctx, b, guest.CommandMeasure, folders(volumePath)...)
	if err != nil {
		return 0, fmt.Errorf("measure the volume: %w", err)
	}
	return strconv.ParseInt(said, 10, 64)
}

// emptyTemp empties the volume's /tmp, and removes what jobs have changed in that of a writable root.
func (p *provider) emptyTemp(ctx context.Context, b box) error {
	pin, err := p.roots.pinned(ctx, b)
	if err != nil {
		return err
	}
	temps := []string{path.Join(volumePath, container.TempFolder)}
	if pin != nil { // otherwise the guest may be an older one, which fails on a missing folder
		temps = append(temps, path.Join(volumePath, rootFolder, guest.UpperFolder, container.Temp))
	}
	_, err = p.runOnVolume(ctx, b, guest.CommandErase, temps...)
	return err
}

// reclaim gives the workspace and the home to the one user of a read-only root, if the sandbox has had a writable one.
func (p *provider) reclaim(ctx context.Context, b box) error {
	pin, err := p.roots.pinned(ctx, b)
	if pin != nil {
		_, err = p.runOnVolume(ctx, b, guest.CommandReclaim, path.Join(volumePath, container.WorkspaceFolder), path.Join(volumePath, container.HomeFolder))
	}
	return err
}

// runOnVolume has the volume's own guest, which no job can write to, measure, erase or reclaim folders
// from a container apart. It returns what that printed.
func (p *provider) runOnVolume(ctx context.Context, b box, command string, folders ...string) (string, error) {
	imageID, err := p.helperImage(ctx, b)
	if err != nil {
		return "", err
	}
	config, host := guestConfig(b, imageID, append([]string{command}, folders...)...), confined()
	config.User, host.CapAdd, host.Mounts = "0:0", []string{"DAC_READ_SEARCH"}, []mount.Mount{wholeVolume(b, true)}
	if command != guest.CommandMeasure {
		host.CapAdd, host.Mounts = []string{"DAC_OVERRIDE", "FOWNER", "CHOWN"}, []mount.Mount{wholeVolume(b, false)}
	}

	return p.engine.run(ctx, config, host, nil)
}

// helperImage returns the image of the containers that fill, measure and erase a sandbox's volume.
// Those are root's, so it is never one that a request chose.
func (p *provider) helperImage(ctx context.Context, b box) (id string, err error) {
	v, err := p.engine.VolumeInspect(ctx, b.name)
	if p.writable || err == nil && v.Labels[container.KeyImage] != "" { // the profile's own image need not exist
		return p.engine.ensureEmptyImage(ctx)
	}
	from, err := p.images.ensureImage(ctx, nil)
	return from.ID, err
}
