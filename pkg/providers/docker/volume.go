package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"time"

	"github.com/containerd/errdefs"
	dockercontainer "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"

	guestvolume "github.com/sandyard-project/sandyard/internal/guest/volume"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A sandbox's volume holds the workspace, the home, /tmp and the guest. A container
// sees all of it read-only at volumePath, and can write only through three views.
// A writable root keeps its changes there too, in rootFolder.
const (
	rootFolder = guestvolume.Root
	volumePath = "/.sandyard"
	guestFile  = "guest"
	guestPath  = volumePath + "/" + guestFile
)

// ensureVolume reports whether it had to make the volume, which it labels with any image of the session's.
func (p *provider) ensureVolume(ctx context.Context, b box, pinned string) (v volume.Volume, created bool, err error) {
	v, err = p.engine.VolumeInspect(ctx, b.name)
	if created = errdefs.IsNotFound(err); created {
		labels := b.labels()
		if pinned != "" {
			labels[container.KeyImage] = pinned
		}
		v, err = p.engine.VolumeCreate(ctx, volume.CreateOptions{Name: b.name, Labels: labels})
	}
	if err == nil && !b.owns(v.Labels) {
		err = fmt.Errorf("the volume %s is someone else's", b.name)
	}
	return v, created && err == nil, err
}

// seed puts the guest and the folders in a volume, and leaves what those
// hold. The engine copies only into a container, and not into a read-only one,
// so it takes a container that is never started.
func (p *provider) seed(ctx context.Context, b box, imageID string, forAgent bool, stores []byte) error {
	archive, err := p.guest.seedArchive(forAgent, stores)
	if err != nil {
		return err
	}
	seeder, err := p.engine.ContainerCreate(ctx,
		&dockercontainer.Config{Image: imageID, Entrypoint: []string{guestPath}, Labels: b.labels(), NetworkDisabled: true},
		&dockercontainer.HostConfig{NetworkMode: "none", Mounts: []mount.Mount{wholeVolume(b, false)}},
		nil, nil, b.name+"-seed")
	if err != nil {
		return err
	}
	err = p.engine.CopyToContainer(ctx, seeder.ID, volumePath, archive, dockercontainer.CopyToContainerOptions{})
	return errors.Join(err, p.engine.removeContainer(ctx, seeder.ID))
}

// seedArchive holds the workspace and the home only if they are to be the one user's. A writable root has owners of its own.
func (g guestProgram) seedArchive(forAgent bool, stores []byte) (*bytes.Buffer, error) {
	guest, err := os.ReadFile(g.path)
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	w, now := tar.NewWriter(&archive), time.Now()
	if forAgent {
		for _, folder := range []string{container.WorkspaceFolder, container.HomeFolder} {
			err = errors.Join(err, w.WriteHeader(&tar.Header{
				Typeflag: tar.TypeDir, Name: folder + "/", Mode: 0o755, Uid: container.UID, Gid: container.UID, ModTime: now,
			}))
		}
	}
	err = errors.Join(err, w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: rootFolder + "/", Mode: 0o700, ModTime: now}))
	err = errors.Join(err, w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: container.TempFolder + "/", Mode: 0o1777, ModTime: now}))
	err = errors.Join(err, w.WriteHeader(&tar.Header{
		Typeflag: tar.TypeDir, Name: guestvolume.State + "/", Mode: 0o700, Uid: container.UID, Gid: container.UID, ModTime: now,
	}))
	add := func(name string, mode int64, content []byte) {
		err = errors.Join(err, w.WriteHeader(&tar.Header{Name: name, Mode: mode, Size: int64(len(content)), ModTime: now}))
		_, written := w.Write(content)
		err = errors.Join(err, written)
	}
	add(guestFile, 0o755, guest)
	if stores != nil {
		add(storesFile, 0o644, stores)
	}
	return &archive, errors.Join(err, w.Close())
}

func wholeVolume(b box, readOnly bool) mount.Mount {
	return mount.Mount{Type: mount.TypeVolume, Source: b.name, Target: volumePath, ReadOnly: readOnly, VolumeOptions: &mount.VolumeOptions{NoCopy: true}}
}

// subpathAPI is that of Docker 26, the first that can mount part of a volume.
const subpathAPI = "1.45"

// mounts shows each folder of the volume at its place. An older engine gets an anonymous volume
// for each, which binds a path of the engine's own machine and goes with its container.
// Docker Desktop would take that path for one of its host's.
func (p *provider) mounts(b box, v volume.Volume) []mount.Mount {
	view := func(folder, target string) mount.Mount {
		if p.mountsSubpaths {
			return mount.Mount{Type: mount.TypeVolume, Source: b.name, Target: target, VolumeOptions: &mount.VolumeOptions{NoCopy: true, Subpath: folder}}
		}
		return mount.Mount{Type: mount.TypeVolume, Target: target, VolumeOptions: &mount.VolumeOptions{
			NoCopy: true, Labels: b.labels(),
			DriverConfig: &mount.Driver{Name: "local", Options: map[string]string{"type": "none", "o": "bind", "device": path.Join(v.Mountpoint, folder)}},
		}}
	}
	return []mount.Mount{
		wholeVolume(b, true), view(container.WorkspaceFolder, wire.Workspace), view(container.HomeFolder, container.Home), view(container.TempFolder, container.Temp),
	}
}
