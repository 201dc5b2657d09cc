package docker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strconv"
	"strings"

	dockercontainer "github.com/docker/docker/api/types/container"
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
	return []string{path.Join(volume, container.WorkspaceFolder), path.Join(volume, container.HomeFolder), path.Join(volume, container.TempFolder)}
}

// measureOnEngine is for a volume that the worker cannot read.
func (p *provider) measureOnEngine(ctx context.Context, b box) (int64, error) {
	said, err := p.runOnVolume(ctx, b, guest.CommandMeasure, folders(volumePath)...)
	if err != nil {
		return 0, fmt.Errorf("measure the volume: %w", err)
	}
	return strconv.ParseInt(said, 10, 64)
}

// runOnVolume has the volume's own guest, which no job can write to, measure or erase folders
// from a container apart. It returns what that printed.
func (p *provider) runOnVolume(ctx context.Context, b box, command string, folders ...string) (_ string, err error) {
	imageID, err := p.helperImage(ctx, b)
	if err != nil {
		return "", err
	}
	config, host := guestConfig(b, imageID, append([]string{command}, folders...)...), confined()
	config.User, host.CapAdd, host.Mounts = "0:0", []string{"DAC_READ_SEARCH"}, []mount.Mount{wholeVolume(b, true)}
	if command == guest.CommandErase {
		host.CapAdd, host.Mounts = []string{"DAC_OVERRIDE", "FOWNER"}, []mount.Mount{wholeVolume(b, false)}
	}

	// Not cut short, so that the container is always known, and then removed.
	bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), stepTimeout)
	defer cancel()
	c, err := p.engine.ContainerCreate(bounded, config, host, nil, nil, "")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, p.removeContainer(bounded, c.ID)) }()
	pipes, err := p.stdio(ctx, c.ID, false)
	if err != nil {
		return "", err
	}
	defer func() { _ = pipes.Close() }()
	defer context.AfterFunc(ctx, func() { _ = pipes.Close() })()
	if err := p.engine.ContainerStart(bounded, c.ID, dockercontainer.StartOptions{}); err != nil {
		return "", err
	}
	said, err := io.ReadAll(io.LimitReader(pipes, 64))
	if err != nil {
		return "", err
	}
	if complaint := pipes.complaint(); complaint != "" {
		return "", errors.New(complaint)
	}
	return string(bytes.TrimSpace(said)), nil
}
