package docker

import (
	"context"
	"fmt"
	"io"
	"time"

	dockercontainer "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/attached"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/poll"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An environment is someone else's container. It is an attached.Environment.
type environment struct {
	engine *client.Client
	name   string
}

func (e environment) Check(ctx context.Context, _ *providers.Identity) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	c, err := e.engine.ContainerInspect(ctx, e.name)
	if err != nil {
		return e.unavailable(err)
	}
	if !c.State.Running || c.State.Paused {
		return e.unavailable(fmt.Errorf("it is %s, and is not ours to start", c.State.Status))
	}
	return nil
}

func (e environment) unavailable(cause error) error {
	return wire.Errorf(wire.CodeProviderUnavailable, "cannot run in the attached container %s: %v", e.name, cause)
}

func (e environment) Exec(ctx context.Context, _ *providers.Identity, command attached.Command) (int, error) {
	exec, err := e.engine.ContainerExecCreate(ctx, e.name, dockercontainer.ExecOptions{
		Cmd: command.Argv, AttachStdin: command.Stdin != nil, AttachStdout: true, AttachStderr: true,
	})
	if err != nil {
		return 0, e.unavailable(err)
	}
	stream, err := e.engine.ContainerExecAttach(ctx, exec.ID, dockercontainer.ExecAttachOptions{})
	if err != nil {
		return 0, err
	}
	defer stream.Close()
	if command.Stdin != nil {
		go func() { // ends when the job closes its input
			if _, err := io.Copy(stream.Conn, command.Stdin); err == nil {
				_ = stream.CloseWrite()
			}
		}()
	}
	if _, err := stdcopy.StdCopy(command.Stdout, command.Stderr, stream.Reader); err != nil {
		return 0, err
	}
	// A command can close its output before it ends, and the engine cannot wait for an exec.
	var state dockercontainer.ExecInspect
	err = poll.Pace{First: time.Millisecond, Longest: time.Second, Growth: 2}.Until(ctx, func() (_ bool, err error) {
		state, err = e.engine.ContainerExecInspect(ctx, exec.ID)
		return !state.Running, err
	})
	return state.ExitCode, err
}
