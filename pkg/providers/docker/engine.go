package docker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	dockercontainer "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
)

// emptyImage has no files. The worker makes it.
const emptyImage = "sandyard-empty"

// A daemon is an engine's client, with the steps that take several calls and know nothing of sandboxes.
type daemon struct {
	*client.Client
	importing sync.Mutex
}

// diedOfMemory is how a kill shows under gVisor, where all of the sandbox is one process to the host.
func (d *daemon) diedOfMemory(ctx context.Context, id string) bool {
	if d.awaitExit(ctx, id, exitTimeout) != nil {
		return false
	}
	c, err := d.ContainerInspect(ctx, id)
	return err == nil && c.State.OOMKilled
}

// awaitExit returns nil once a container has ended or gone.
func (d *daemon) awaitExit(ctx context.Context, id string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return d.await(ctx, id, dockercontainer.WaitConditionNotRunning)
}

// await returns nil once a container meets a condition, or has gone.
func (d *daemon) await(ctx context.Context, id string, condition dockercontainer.WaitCondition) error {
	met, failed := d.ContainerWait(ctx, id, condition)
	select {
	case <-met:
		return nil
	case err := <-failed:
		return unlessGone(err)
	}
}

// removeContainer removes its anonymous volumes too, and never a named one.
func (d *daemon) removeContainer(ctx context.Context, id string) error {
	err := d.ContainerRemove(ctx, id, dockercontainer.RemoveOptions{Force: true, RemoveVolumes: true})
	if errdefs.IsConflict(err) { // someone else is removing it
		return d.await(ctx, id, dockercontainer.WaitConditionRemoved)
	}
	return unlessGone(err)
}

func (d *daemon) ensureEmptyImage(ctx context.Context) (id string, err error) {
	d.importing.Lock()
	defer d.importing.Unlock()
	found, err := d.ImageInspect(ctx, emptyImage)
	if !errdefs.IsNotFound(err) {
		return found.ID, err
	}
	emptyTar := bytes.NewReader(make([]byte, 1024))
	events, err := d.ImageImport(ctx, image.ImportSource{Source: emptyTar, SourceName: "-"}, emptyImage, image.ImportOptions{})
	if err != nil {
		return "", fmt.Errorf("make the image %s: %w", emptyImage, err)
	}
	defer events.Close()
	_, _ = io.Copy(io.Discard, events) // a failure leaves no image
	found, err = d.ImageInspect(ctx, emptyImage)
	return found.ID, err
}

func (d *daemon) stdio(ctx context.Context, id string, stdin bool) (*pipes, error) {
	hijacked, err := d.ContainerAttach(ctx, id, dockercontainer.AttachOptions{Stream: true, Stdin: stdin, Stdout: true, Stderr: true})
	if err != nil {
		return nil, fmt.Errorf("attach to the container: %w", err)
	}
	return &pipes{hijacked: hijacked}, nil
}

// run runs a container to its end, removes it, and returns the little that it printed. Anything on its stderr is an error.
// files, unless nil, is a tar archive to unpack in its volume first.
func (d *daemon) run(ctx context.Context, config *dockercontainer.Config, host *dockercontainer.HostConfig, files io.Reader) (string, error) {
	said, err := d.output(ctx, config, host, files, 64)
	return string(bytes.TrimSpace(said)), err
}

// output is run for a container that prints up to limit bytes.
func (d *daemon) output(ctx context.Context, config *dockercontainer.Config, host *dockercontainer.HostConfig, files io.Reader, limit int64) (said []byte, err error) {
	err = d.talk(ctx, config, host, files, func(stdio io.ReadWriter) (err error) {
		said, err = io.ReadAll(io.LimitReader(stdio, limit))
		return err
	})
	return said, err
}

// talk runs a container for as long as do uses its stdio, and then removes it.
func (d *daemon) talk(ctx context.Context, config *dockercontainer.Config, host *dockercontainer.HostConfig, files io.Reader, do func(io.ReadWriter) error) (err error) {
	// Not cut short, so that the container is always known, and then removed.
	bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), stepTimeout)
	defer cancel()
	c, err := d.ContainerCreate(bounded, config, host, nil, nil, "")
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stepTimeout)
		defer cancel()
		err = errors.Join(err, d.removeContainer(ctx, c.ID))
	}()
	if files != nil {
		if err := d.CopyToContainer(bounded, c.ID, volumePath, files, dockercontainer.CopyToContainerOptions{}); err != nil {
			return err
		}
	}
	pipes, err := d.stdio(ctx, c.ID, config.OpenStdin)
	if err != nil {
		return err
	}
	defer func() { _ = pipes.Close() }()
	defer context.AfterFunc(ctx, func() { _ = pipes.Close() })()
	if err := d.ContainerStart(bounded, c.ID, dockercontainer.StartOptions{}); err != nil {
		return err
	}
	err = do(pipes)
	if complaint := pipes.complaint(); complaint != "" {
		return errors.Join(err, errors.New(complaint))
	}
	return err
}

func unlessGone(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
