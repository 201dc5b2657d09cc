package docker

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	dockercontainer "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/volume"

	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/poll"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A box names one sandbox's container and volume. They are named after their
// scope, so they are found again even if the worker died making them.
type box struct {
	owner string
	scope wire.Digest
	name  string
}

func (p *provider) boxOf(scope wire.Digest) box {
	return box{owner: p.settings.Owner, scope: scope, name: "sandyard-" + p.settings.Owner + "-" + scope.String()}
}

// throwawayBox has no name, so that its volume goes with its container, and a scope, so that a sweep removes that if this process dies.
func throwawayBox(owner string) box {
	b := box{owner: owner}
	rand.Read(b.scope[:])
	return b
}

// boxNamed reports false for a name that is not one of this node's.
func (p *provider) boxNamed(name providers.Handle) (box, bool) {
	var scope wire.Digest
	digits, _ := hex.DecodeString(string(name[strings.LastIndexByte(string(name), '-')+1:]))
	copy(scope[:], digits)
	b := p.boxOf(scope)
	return b, b.handle() == name
}

func (b box) handle() providers.Handle { return providers.Handle(b.name) }

func (b box) labels() map[string]string {
	return map[string]string{container.LabelOwner: b.owner, container.LabelScope: b.scope.String()}
}

func (b box) owns(labels map[string]string) bool { return labels[container.LabelOwner] == b.owner }

// labelled returns the containers and volumes that have all of some labels.
func (p *provider) labelled(ctx context.Context, labels map[string]string) ([]dockercontainer.Summary, []*volume.Volume, error) {
	filter := filters.NewArgs()
	for name, value := range labels {
		filter.Add("label", name+"="+value)
	}
	containers, err := p.engine.ContainerList(ctx, dockercontainer.ListOptions{All: true, Filters: filter})
	if err != nil {
		return nil, nil, err
	}
	volumes, err := p.engine.VolumeList(ctx, volume.ListOptions{Filters: filter})
	return containers, volumes.Volumes, err
}

func (p *provider) List(ctx context.Context) ([]providers.Listing, error) {
	containers, volumes, err := p.labelled(ctx, map[string]string{container.LabelOwner: p.settings.Owner})
	if err != nil {
		return nil, fmt.Errorf("list the sandboxes: %w", err)
	}
	found := map[wire.Digest]providers.Listing{}
	note := func(labels map[string]string, running bool) {
		if b, ours := p.boxNamed(providers.Handle("sandyard-" + p.settings.Owner + "-" + labels[container.LabelScope])); ours {
			found[b.scope] = providers.Listing{Handle: b.handle(), Scope: b.scope, Running: running || found[b.scope].Running}
		}
	}
	for _, c := range containers {
		note(c.Labels, c.State == dockercontainer.StateRunning || c.State == dockercontainer.StatePaused)
	}
	for _, v := range volumes {
		note(v.Labels, false)
	}
	return slices.Collect(maps.Values(found)), nil
}

// Stop keeps the container, which is quicker to wake, and keeps `docker volume prune` off the volume.
func (p *provider) Stop(ctx context.Context, handle providers.Handle) error {
	b, ours := p.boxNamed(handle)
	if !ours {
		return nil
	}
	if err := p.kill(ctx, b); err != nil {
		return err
	}
	sandbox.EmptyTempIfFull(ctx, p.settings, p, handle, func() error { return p.emptyTemp(ctx, b) })
	return nil
}

func (p *provider) kill(ctx context.Context, b box) error {
	c, err := p.inspect(ctx, b)
	if c == nil || !c.State.Running {
		return err
	}
	if err := p.engine.ContainerKill(ctx, c.ID, "KILL"); unlessGone(err) != nil && !errdefs.IsConflict(err) { // a conflict: it has just ended
		return fmt.Errorf("stop the container: %w", err)
	}
	return p.engine.awaitExit(ctx, c.ID, startTimeout)
}

// Discard implements providers.Discarder.
func (p *provider) Discard(ctx context.Context, handle providers.Handle) error {
	return p.remove(ctx, handle, false)
}

func (p *provider) Destroy(ctx context.Context, handle providers.Handle) error {
	err := p.remove(ctx, handle, true)
	if b, ours := p.boxNamed(handle); ours && err == nil {
		err = p.roots.release(ctx, b)
	}
	return err
}

func (p *provider) remove(ctx context.Context, handle providers.Handle, files bool) error {
	b, ours := p.boxNamed(handle)
	if !ours {
		return nil
	}
	// A volume is in use, for a moment, by a container that the engine does not list: one that is being made or removed.
	deadline := time.Now().Add(10 * time.Second)
	return poll.Pace{First: 100 * time.Millisecond, Longest: time.Second, Growth: 1.2}.Until(ctx, func() (bool, error) {
		err := p.removeOnce(ctx, b, files)
		if errdefs.IsConflict(err) && time.Now().Before(deadline) {
			return false, nil
		}
		return true, err
	})
}

func (p *provider) removeOnce(ctx context.Context, b box, files bool) error {
	containers, volumes, err := p.labelled(ctx, b.labels())
	for _, c := range containers {
		err = errors.Join(err, p.engine.removeContainer(ctx, c.ID))
	}
	for _, v := range volumes { // views stay behind when someone else removes their container
		if err == nil && (files || v.Name != b.name) {
			err = p.removeVolume(ctx, b, v.Name)
		}
	}
	if err != nil {
		return fmt.Errorf("remove the sandbox: %w", err)
	}
	return nil
}

// removeVolume erases the files itself if the engine fails to, as that does for folders
// nested deeper than its limit on open files. The attempt may have taken the guest.
func (p *provider) removeVolume(ctx context.Context, b box, name string) error {
	err := unlessGone(p.engine.VolumeRemove(ctx, name, false))
	if name != b.name || !errdefs.IsInternal(err) {
		return err
	}
	imageID, failure := p.helperImage(ctx, b)
	if failure == nil {
		failure = p.seed(ctx, b, imageID, true, nil)
	}
	if failure == nil {
		_, failure = p.runOnVolume(ctx, b, guest.CommandErase, folders(volumePath)...)
	}
	if failure != nil {
		return fmt.Errorf("%.300s; then, erasing its files: %w", err.Error(), failure)
	}
	return unlessGone(p.engine.VolumeRemove(ctx, name, false))
}
