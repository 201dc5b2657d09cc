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
	from, err := p.ensureRoot(ctx, b, ref)
	if err != nil {
		return nil, err
	}
	ref.Image = from.pinned
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	c, err := p.inspect(ctx, b)
	if err != nil {
		return nil, err
	}
	if c != nil && p.suits(c, from) {
		s, err := p.attach(ctx, b, c.ID, ref, c.State, false)
		if err == nil || ctx.Err() != nil || errors.Is(err, providers.ErrSuperseded) || errors.Is(err, providers.ErrUnresponsive) {
			return s, err
		}
		p.settings.Log.Debug().Err(err).Str("container", b.name).Msg("replacing a container that cannot be used")
	}
	return p.replace(ctx, b, ref, from)
}

// inspect returns nil if the sandbox has no container.
func (p *provider) inspect(ctx context.Context, b box) (*dockercontainer.InspectResponse, error) {
	c, err := p.engine.ContainerInspect(ctx, b.name)
	switch {
	case errdefs.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, err
	case !p.owns(c.Config.Labels):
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
	s, err := p.attach(ctx, b, c.ID, ref, c.State, false)
	if err != nil && !errors.Is(err, providers.ErrUnresponsive) && p.awaitExit(ctx, c.ID, exitTimeout) == nil {
		return nil, providers.ErrGone
	}
	return s, err
}

// replace makes a container in place of whatever the sandbox has, and keeps its volume.
func (p *provider) replace(ctx context.Context, b box, ref providers.Ref, from root) (s providers.Sandbox, err error) {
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
	if from.pinned != "" {
		if seeder, err = p.ensureEmptyImage(ctx); err != nil {
			return nil, err
		}
	}
	if err := p.seed(ctx, b, seeder); err != nil {
		return nil, fmt.Errorf("put the guest in the volume: %w", err)
	}
	config, host := p.spec(b, from, v)
	c, err := p.engine.ContainerCreate(ctx, config, host, nil, nil, b.name)
	if err != nil {
		return nil, fmt.Errorf("make the container: %w", err)
	}
	return p.attach(ctx, b, c.ID, ref, &dockercontainer.State{}, created)
}

// attach starts the container if it is not running, after it has connected, so as to hear why that fails.
func (p *provider) attach(ctx context.Context, b box, id string, ref providers.Ref, state *dockercontainer.State, created bool) (providers.Sandbox, error) {
	if state.Paused {
		return nil, fmt.Errorf("%w: its container is paused", providers.ErrUnresponsive)
	}
	pipes, err := p.stdio(ctx, id, true)
	if err != nil {
		return nil, err
	}
	options := sandbox.Options{
		Handle: b.handle(), Created: created, Generation: ref.Generation, Timeout: attachTimeout, Site: p.site, Egress: ref.Egress, Volume: p.hostVolume(b),
		MemoryMB: p.settings.Limits.MemoryMB, DiedOfMemory: func(ctx context.Context) bool { return p.diedOfMemory(ctx, id) },
	}
	if ref.Image != "" {
		options.Site, options.Image = container.SessionSite(p.settings), ref.Image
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

// diedOfMemory is how a kill shows under gVisor, where all of the sandbox is one process to the host.
func (p *provider) diedOfMemory(ctx context.Context, id string) bool {
	if p.awaitExit(ctx, id, exitTimeout) != nil {
		return false
	}
	c, err := p.engine.ContainerInspect(ctx, id)
	return err == nil && c.State.OOMKilled
}

// awaitExit returns nil once a container has ended or gone.
func (p *provider) awaitExit(ctx context.Context, id string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return p.await(ctx, id, dockercontainer.WaitConditionNotRunning)
}

// await returns nil once a container meets a condition, or has gone.
func (p *provider) await(ctx context.Context, id string, condition dockercontainer.WaitCondition) error {
	met, failed := p.engine.ContainerWait(ctx, id, condition)
	select {
	case <-met:
		return nil
	case err := <-failed:
		return unlessGone(err)
	}
}
