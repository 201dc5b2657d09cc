package docker

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	dockercontainer "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/mount"

	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
)

// A copy's volume is mounted at copyPath. It holds the image in copyFiles, and then copyMark, which is written last.
const (
	copyPath  = "/image"
	copyFiles = "files"
	copyMark  = "whole"
)

var errImageGone = errors.New("the engine no longer has the image that the session's root was made from; load it again, or destroy the session")

func copyName(owner, imageID string) string {
	return "sandyard-" + owner + "-image-" + strings.TrimPrefix(imageID, "sha256:")
}

// copyMount has the engine make the volume if there is none.
func copyMount(owner, imageID string, readOnly bool) mount.Mount {
	labels := map[string]string{container.LabelOwner: owner, labelRootImage: imageID}
	return mount.Mount{
		Type: mount.TypeVolume, Source: copyName(owner, imageID), Target: copyPath, ReadOnly: readOnly, VolumeOptions: &mount.VolumeOptions{NoCopy: true, Labels: labels},
	}
}

// An imageCopy is one image's files, in a volume, with a nested sandbox's ids as their owners.
// The engine reads and writes them, through containers that are never started.
type imageCopy struct {
	engine         *daemon
	owner, imageID string
}

// ensure writes the copy unless it is whole. One that a crash cut short is written over.
// One that fails is removed, since it may be what has filled the disk.
func (c imageCopy) ensure(ctx context.Context) error {
	if v, err := c.engine.VolumeInspect(ctx, copyName(c.owner, c.imageID)); err == nil && v.Labels[container.LabelOwner] != c.owner {
		return fmt.Errorf("the volume %s is someone else's", v.Name)
	}
	empty, err := c.engine.ensureEmptyImage(ctx)
	if err != nil {
		return err
	}
	var begun bool
	err = c.withContainer(ctx, "to", empty, []mount.Mount{copyMount(c.owner, c.imageID, false)}, func(to string) error {
		if _, err := c.engine.ContainerStatPath(ctx, to, path.Join(copyPath, copyMark)); !errdefs.IsNotFound(err) {
			return err
		}
		begun = true
		if _, err := c.engine.ImageInspect(ctx, c.imageID); errdefs.IsNotFound(err) {
			return errImageGone
		}
		return c.withContainer(ctx, "from", c.imageID, nil, func(from string) error { return c.write(ctx, from, to) })
	})
	if err != nil && begun {
		ctx, cancel := forCleanUp(ctx)
		defer cancel()
		err = errors.Join(err, unlessGone(c.engine.VolumeRemove(ctx, copyName(c.owner, c.imageID), false)))
	}
	return err
}

// forCleanUp gives a step its time even if the work before it has used up ctx.
func forCleanUp(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), stepTimeout)
}

// withContainer gives its container the same name each time, so that one that a crash left is found and removed.
func (c imageCopy) withContainer(ctx context.Context, role, imageID string, mounts []mount.Mount, use func(id string) error) error {
	name := copyName(c.owner, c.imageID) + "-" + role
	if left, err := c.engine.ContainerInspect(ctx, name); err == nil && left.Config.Labels[container.LabelOwner] == c.owner {
		if err := c.engine.removeContainer(ctx, left.ID); err != nil {
			return err
		}
	}
	// An empty scope, or the image's own label would be inherited.
	labels := map[string]string{container.LabelOwner: c.owner, container.LabelScope: "", labelRootImage: c.imageID}
	made, err := c.engine.ContainerCreate(ctx,
		&dockercontainer.Config{Image: imageID, Entrypoint: []string{guestPath}, WorkingDir: "/", Labels: labels, NetworkDisabled: true},
		&dockercontainer.HostConfig{NetworkMode: "none", Mounts: mounts}, nil, nil, name)
	if err != nil {
		return err
	}
	err = use(made.ID)
	ctx, cancel := forCleanUp(ctx)
	defer cancel()
	return errors.Join(err, c.engine.removeContainer(ctx, made.ID))
}

// removeStaleCopiers removes the containers of a copy that was cut short and never tried again. They keep its image and its volume in use.
// It returns the images of those that were being read, whose copies are not to be kept.
func removeStaleCopiers(ctx context.Context, engine *daemon, owner string) (cutShort []string, _ error) {
	filter := filters.NewArgs(filters.Arg("label", container.LabelOwner+"="+owner), filters.Arg("label", labelRootImage))
	all, err := engine.ContainerList(ctx, dockercontainer.ListOptions{All: true, Filters: filter})
	for _, c := range all {
		if c.Labels[container.LabelScope] == "" && time.Since(time.Unix(c.Created, 0)) > pullTimeout {
			err = errors.Join(err, engine.removeContainer(ctx, c.ID))
			if id := c.Labels[labelRootImage]; c.ImageID == id {
				cutShort = append(cutShort, id)
			}
		}
	}
	return cutShort, err
}

func (c imageCopy) write(ctx context.Context, from, to string) error {
	files, err := c.engine.ContainerExport(ctx, from)
	if err != nil {
		return err
	}
	defer files.Close()
	shifted, pipe := io.Pipe()
	defer func() { _ = shifted.Close() }() // which ends the goroutine if the engine stops reading
	go func() { pipe.CloseWithError(shiftArchive(pipe, files)) }()
	return c.engine.CopyToContainer(ctx, to, copyPath, shifted, dockercontainer.CopyToContainerOptions{})
}

// shiftArchive turns the archive of a container's files into that of a copy.
func shiftArchive(to io.Writer, from io.Reader) error {
	in, out := tar.NewReader(untilTrailer{from}), tar.NewWriter(to)
	if err := out.WriteHeader(shiftHeader(&tar.Header{Typeflag: tar.TypeDir, Mode: 0o755})); err != nil {
		return err
	}
	for buffer := make([]byte, 256<<10); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return errors.Join(out.WriteHeader(&tar.Header{Name: copyMark, Mode: 0o444}), out.Close())
		} else if err != nil {
			return err
		}
		if header = shiftHeader(header); header == nil {
			continue
		}
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(out, in, buffer); err != nil {
			return err
		}
	}
}

// untilTrailer makes the end of a stream an error. Package tar stops at an archive's trailer, but also accepts one that ends between two files.
type untilTrailer struct{ io.Reader }

func (r untilTrailer) Read(b []byte) (int, error) {
	n, err := r.Reader.Read(b)
	if errors.Is(err, io.EOF) {
		if n > 0 {
			return n, nil
		}
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// shiftHeader returns nil for a device. It keeps no extended attribute but file capabilities, since an overlay obeys some.
func shiftHeader(h *tar.Header) *tar.Header {
	const nobody, capabilities = 65534, "SCHILY.xattr.security.capability"
	inCopy := func(name string) string { return path.Join(copyFiles, path.Join("/", name)) }
	shift := func(id int) int {
		if id < 0 || id >= guest.NestedIDs {
			id = nobody
		}
		return guest.FirstNestedID + id
	}
	shifted := &tar.Header{Typeflag: h.Typeflag, Name: inCopy(h.Name), Mode: h.Mode & 0o7777, Uid: shift(h.Uid), Gid: shift(h.Gid), ModTime: h.ModTime}
	switch h.Typeflag {
	case tar.TypeReg:
		shifted.Size = h.Size
	case tar.TypeLink:
		shifted.Linkname = inCopy(h.Linkname)
	case tar.TypeSymlink:
		shifted.Linkname = h.Linkname
	case tar.TypeDir, tar.TypeFifo:
	default:
		return nil
	}
	if value, has := h.PAXRecords[capabilities]; has {
		shifted.PAXRecords = map[string]string{capabilities: value}
	}
	return shifted
}
