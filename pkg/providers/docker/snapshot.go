package docker

import (
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"strconv"

	"github.com/docker/docker/api/types/mount"

	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/internal/guest/client"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Capture implements providers.Snapshotter.
func (p *provider) Capture(ctx context.Context, ref providers.Ref, store providers.LayerWriter) (captured providers.Captured, err error) {
	b := p.boxOf(ref.Scope)
	c, err := p.inspect(ctx, b)
	if err != nil {
		return captured, err
	}
	err = container.WithGuest(ctx, p, ref, providers.Listing{Handle: b.handle(), Running: c != nil && c.State.Running}, func(guest *client.Client) error {
		if !guest.Pauses() {
			return providers.ErrNeedsStop
		}
		pin, err := p.roots.pinned(ctx, b)
		if err != nil {
			return err
		}
		if pin != nil && !p.writable {
			return wire.Errorf(wire.CodeCapabilityUnsupported, "the session has changes to its root, which a snapshot can keep only while its profile has writable_root")
		}
		if captured.Config, err = p.images.configOf(ctx, ref, pin); err != nil {
			return err
		}
		if pin != nil && pin.pinned == "" {
			captured.Config, captured.Immovable = nameBeneath(*captured.Config, pin.ID), p.images.checkStillNamed(ctx, pin.ID)
		}
		return p.withVolume(ctx, b, pin, func(v *client.Volume) (err error) {
			captured.Tree, _, err = container.Capture{
				Guest: guest, Volume: v, Store: store, Root: pin != nil, Limit: container.LayerLimit(p.settings.Limits.DiskMB),
				Owns: func(wire.Tree) bool { return true }, // no job can write the index, or reach whoever reads it
			}.Run(ctx)
			return err
		})
	})
	return captured, err
}

// configOf returns nil for a sandbox of the profile's image with a read-only root. pin is set for a writable one.
func (s *imageSource) configOf(ctx context.Context, ref providers.Ref, pin *root) (*wire.ImageConfig, error) {
	switch {
	case pin == nil && ref.Image == "":
		return nil, nil
	case ref.Base != nil && ref.Base.Config != nil:
		return ref.Base.Config, nil
	}
	name := container.Source(s.settings, ref.Image)
	if pin != nil {
		name = pin.ID
	}
	found, err := s.engine.ImageInspect(ctx, name)
	if c := found.Config; c != nil {
		return &wire.ImageConfig{Env: c.Env, WorkingDir: c.WorkingDir, User: c.User, Entrypoint: c.Entrypoint, Cmd: c.Cmd, Labels: c.Labels}, nil
	}
	if pin != nil && unlessGone(err) == nil { // a root outlasts its image
		return &wire.ImageConfig{Env: pin.jobs.Env, WorkingDir: pin.jobs.Dir, User: pin.jobs.User}, nil
	}
	return &wire.ImageConfig{}, err
}

// nameBeneath notes the id of the profile's image in a snapshot's config. That image has no digest for the record, and a root's changes fit no other.
func nameBeneath(config wire.ImageConfig, id string) *wire.ImageConfig {
	labels := map[string]string{}
	maps.Copy(labels, config.Labels)
	labels[labelRootImage], config.Labels = id, labels
	return &config
}

// checkStillNamed fails unless a new sandbox of the profile would have the image with this id.
func (s *imageSource) checkStillNamed(ctx context.Context, id string) error {
	own, err := s.ensureImage(ctx, nil)
	if err == nil && own.ID != id {
		return wire.Errorf(wire.CodeCapabilityUnsupported, "the session's root was made from the image %s, which its profile no longer names, so no other node could start it", id)
	}
	return err
}

// checkBeneath refuses changes to a root that were made on another profile's image than from.
func checkBeneath(base *providers.Base, from root) error {
	if base == nil || base.Config == nil || len(base.Tree.Root) == 0 || from.pinned != "" {
		return nil
	}
	if id := base.Config.Labels[labelRootImage]; id != "" && id != from.ID {
		return wire.Errorf(wire.CodeCapabilityUnsupported, "the snapshot's root was made from the image %.80s, and the profile's is %s; use a profile that has the first", id, from.ID)
	}
	return nil
}

// isFilled reports whether a container was made after its volume took a base, which may be nil.
func isFilled(labels map[string]string, base *providers.Base) bool {
	serial, err := strconv.ParseUint(labels[container.KeySerial], 10, 64)
	return !container.NeedsFill(base, err == nil, serial)
}

// fill gives a volume that no container runs on the files of its base, unless it has had them.
func (p *provider) fill(ctx context.Context, b box, ref providers.Ref, from root) error {
	if !container.NeedsFill(ref.Base, false, 0) {
		return nil
	}
	var writable *root
	if p.writable {
		writable = &from
	}
	return p.withVolume(ctx, b, writable, func(v *client.Volume) error {
		if !container.NeedsFill(ref.Base, v.Held.Filled, v.Held.Serial) {
			return nil
		}
		return container.Fill(ctx, v, ref.Base, container.LayerLimit(p.settings.Limits.DiskMB))
	})
}

// withVolume has the volume's own guest serve it from a container apart, which no job can reach and which shares no limit with them.
// writable is the image beneath a writable root, or nil.
func (p *provider) withVolume(ctx context.Context, b box, writable *root, do func(*client.Volume) error) error {
	imageID, err := p.engine.ensureEmptyImage(ctx)
	if err != nil {
		return err
	}
	config, host := guestConfig(b, imageID, guest.VolumeArgs(volumePath, "")...), confined()
	config.User, host.Mounts = fmt.Sprintf("%d:%d", container.UID, container.UID), []mount.Mount{wholeVolume(b, false)}
	if writable != nil { // it takes an overlay, and so the rights with which the sandbox starts
		config = guestConfig(b, imageID, guest.VolumeArgs(volumePath, path.Join(copyPath, copyFiles))...)
		config.User, host.CapAdd, host.Mounts = "0:0", nestCapabilities, append(host.Mounts, copyMount(b.owner, writable.ID, true))
		host.SecurityOpt = append(host.SecurityOpt, "seccomp=unconfined", "apparmor=unconfined")
	}
	config.OpenStdin, config.StdinOnce = true, true // so it ends with its worker
	return p.engine.talk(ctx, config, host, nil, func(conn io.ReadWriter) error {
		v, err := client.NewVolume(conn)
		if err != nil {
			return err
		}
		return do(v)
	})
}
