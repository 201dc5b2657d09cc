package docker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/containerd/errdefs"
	dockercontainer "github.com/docker/docker/api/types/container"

	"github.com/sandyard-project/sandyard/internal/guest/duplex"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
)

const (
	// attachTimeout is for a guest that is running, and startTimeout for one that is starting.
	attachTimeout = 8 * time.Second
	startTimeout  = time.Minute
	// stepTimeout bounds the making of a container, once its image is there.
	stepTimeout = 3 * time.Minute
	// exitTimeout is for the engine to notice that a container has ended.
	exitTimeout = 3 * time.Second
)

func (p *provider) Open(ctx context.Context, ref providers.Ref) (providers.Sandbox, error) {
	b := p.boxOf(ref.Scope)
	if ref.Existing {
		return p.reattach(ctx, b, ref)
	}
	if err := container.CheckBase(ref.Base, p.writable); err != nil {
		return nil, err
	}
	choose := p.images.ensureRoot
	if p.writable {
		choose = p.roots.choose
	}
	from, err := choose(ctx, b, ref)
	if err != nil {
		return nil, err
	}
	if err := checkBeneath(ref.Base, from); err != nil {
		return nil, err
	}
	ref.Image = from.pinned
	if s, err := p.reuse(ctx, b, ref, from); s != nil || err != nil {
		return s, err
	}
	if p.writable {
		if err := p.roots.ensureCopy(ctx, from, ref.Progress); err != nil {
			return nil, err
		}
	} else if needsStores(ref.Egress) {
		from.stores = p.stores.of(ctx, b, from)
	}
	return p.replace(ctx, b, ref, from)
}

// reuse returns nil if the sandbox has no container that can serve.
func (p *provider) reuse(ctx context.Context, b box, ref providers.Ref, from root) (providers.Sandbox, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	c, err := p.inspect(ctx, b)
	if c == nil || !p.suits(c, from, ref.Egress) || !isFilled(c.Config.Labels, ref.Base) {
		return nil, err
	}
	s, err := p.attach(ctx, b, c, ref, false)
	if err == nil || ctx.Err() != nil || errors.Is(err, providers.ErrSuperseded) || errors.Is(err, providers.ErrUnresponsive) {
		return s, err
	}
	p.settings.Log.Debug().Err(err).Str("container", b.name).Msg("replacing a container that cannot be used")
	return nil, nil
}

// inspect returns nil if the sandbox has no container.
func (p *provider) inspect(ctx context.Context, b box) (*dockercontainer.InspectResponse, error) {
	c, err := p.engine.ContainerInspect(ctx, b.name)
	switch {
	case errdefs.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, err
	case !b.owns(c.Config.Labels):
		return nil, fmt.Errorf("the container %s is someone else's", b.name)
	}
	return &c, nil
}

func (p *provider) reattach(ctx context.Context, b box, ref providers.Ref) (providers.Sandbox, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*attachTimeout)
	defer cancel()
	c, err := p.inspect(ctx, b)
	if err != nil {
		return nil, err
	}
	if c == nil || !c.State.Running {
		return nil, providers.ErrGone
	}
	ref.Image = c.Config.Labels[container.KeyImage]
	s, err := p.attach(ctx, b, c, ref, false)
	if err != nil && !errors.Is(err, providers.ErrUnresponsive) && p.engine.awaitExit(ctx, c.ID, exitTimeout) == nil {
		return nil, providers.ErrGone
	}
	return s, err
}

// replace makes a container in place of whatever the sandbox has, and keeps its volume.
func (p *provider) replace(ctx context.Context, b box, ref providers.Ref, from root) (s providers.Sandbox, err error) {
	timeout := stepTimeout
	if ref.Base != nil {
		timeout += pullTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := p.Discard(ctx, b.handle()); err != nil {
		return nil, err
	}
	v, created, err := p.ensureVolume(ctx, b, from.pinned)
	if err != nil {
		return nil, fmt.Errorf("make the volume: %w", err)
	}
	defer func() {
		if err == nil {
			return
		}
		undo := p.Discard
		if created { // so that the Open that succeeds is the one to report a new volume
			undo = p.Destroy
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), startTimeout)
		defer cancel()
		_ = undo(ctx, b.handle()) // otherwise the next Open does it, or a sweep
	}()

	seeder := from.ID
	if from.pinned != "" || p.writable {
		if seeder, err = p.engine.ensureEmptyImage(ctx); err != nil {
			return nil, err
		}
	}
	if err := p.seed(ctx, b, seeder, !p.writable, from.stores.encoded); err != nil {
		return nil, fmt.Errorf("put the guest in the volume: %w", err)
	}
	if !p.writable && !created {
		if err := p.reclaim(ctx, b); err != nil {
			return nil, fmt.Errorf("give the volume back to the sandbox's user: %w", err)
		}
	}
	if err := p.fill(ctx, b, ref, from); err != nil {
		return nil, fmt.Errorf("fill the volume from its snapshot: %w", err)
	}
	config, host := p.spec(b, from, v, ref.Base)
	c, err := p.engine.ContainerCreate(ctx, config, host, nil, nil, b.name)
	if err != nil {
		return nil, fmt.Errorf("make the container: %w", err)
	}
	made := &dockercontainer.ContainerJSONBase{ID: c.ID, State: &dockercontainer.State{}}
	return p.attach(ctx, b, &dockercontainer.InspectResponse{ContainerJSONBase: made, Config: config}, ref, created)
}

// attach starts the container if it is not running, after it has connected, so as to hear why that fails.
func (p *provider) attach(ctx context.Context, b box, c *dockercontainer.InspectResponse, ref providers.Ref, created bool) (providers.Sandbox, error) {
	id, state := c.ID, c.State
	if state.Paused {
		return nil, fmt.Errorf("%w: its container is paused", providers.ErrUnresponsive)
	}
	pipes, err := p.engine.stdio(ctx, id, true)
	if err != nil {
		return nil, err
	}
	options := sandbox.Options{
		Handle: b.handle(), Created: created, Generation: ref.Generation, Timeout: attachTimeout, Site: p.site, Egress: ref.Egress, Volume: p.hostVolume(b),
		MemoryMB: p.settings.Limits.MemoryMB, DiedOfMemory: func(ctx context.Context) bool { return p.engine.diedOfMemory(ctx, id) },
	}
	if ref.Image != "" {
		options.Site, options.Image = container.SessionSite(p.settings), ref.Image
	}
	if isNested(c.Config) { // which the profile may have stopped asking for
		options.Site, options.DeniesNamespaces = container.WritableSite(p.settings), true
	} else {
		options.Egress = p.redirector.onFirstLookup(ref.Egress, b, id)
	}
	if !state.Running {
		if err := p.engine.ContainerStart(ctx, id, dockercontainer.StartOptions{}); err != nil {
			_ = pipes.Close()
			return nil, fmt.Errorf("start the container: %w", err)
		}
		options.Timeout = startTimeout
	}
	s, err := sandbox.Attach(ctx, duplex.Dial(pipes), options)
	if complaint := pipes.complaint(); err != nil && complaint != "" {
		err = fmt.Errorf("%w: %s", err, complaint)
	}
	return s, err
}
