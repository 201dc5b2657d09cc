package build

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// lifetime is how long a session outlasts a build that was killed.
	lifetime = 5 * time.Minute
	// cleanUpTimeout bounds the wait for a cancel, and for a destroy.
	cleanUpTimeout = 30 * time.Second
)

// asRoot is for the build's own work in a sandbox.
var asRoot = client.Options{As: "0:0"}

// A session serves one step. Its end is that of the processes that the step left behind.
type session struct {
	client  *client.Client
	options client.Options
}

// do makes one request. Anything but success is an error, and the end of ctx cancels the job.
func (s *session) do(ctx context.Context, action client.Action, o client.Options) (*client.Result, error) {
	o.Profile, o.Session, o.User, o.Groups, o.Progress = s.options.Profile, s.options.Session, s.options.User, s.options.Groups, s.options.Progress
	o.Existing = o.Image == "" && o.From == "" // so a session that has expired is not made anew, and empty
	task, result, err := s.client.Start(ctx, action, o)
	if err != nil {
		return result, err
	}
	result, err = task.Wait(ctx)
	if ctx.Err() != nil {
		cleanUp, done := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer done()
		_ = task.Cancel(cleanUp) // or the session's lifetime ends it
		return result, ctx.Err()
	}
	for _, notice := range result.Notices {
		o.Progress("  " + string(notice.Code) + ": " + notice.Message)
	}
	switch {
	case err != nil:
		return result, err
	case result.Status == wire.StatusTimedOut:
		return result, &Error{Result: result, Err: fmt.Errorf("it timed out after %v; the profile's policy.timeout is the most that a step gets", result.Duration.Round(100*time.Millisecond))}
	case result.Status != wire.StatusCompleted:
		return result, &Error{Result: result, Err: fmt.Errorf("it was %s", result.Status)}
	case result.ExitCode > 0:
		return result, &Error{Result: result, Err: fmt.Errorf("it failed with exit code %d", result.ExitCode)}
	}
	return result, nil
}

// help runs one of the guest's own commands, whose words explain a failure.
func (s *session) help(ctx context.Context, argv []string, o client.Options) (*client.Result, error) {
	result, err := s.do(ctx, client.Argv(argv...), o)
	if err != nil && result.ExitCode > 0 && len(result.Stderr) > 0 {
		return result, errors.New(string(bytes.TrimPrefix(bytes.TrimSpace(result.Stderr), []byte("guest: "))))
	}
	return result, err
}

func (s *session) snapshot(ctx context.Context, save wire.SnapshotOptions) (*client.Snapshot, error) {
	result, err := s.do(ctx, client.CreateSnapshot(save), client.Options{})
	if err == nil && result.Snapshot == nil {
		err = wire.Errorf(wire.CodeProviderUnavailable, "the worker did not describe the snapshot")
	}
	return result.Snapshot, err
}

// keepAlive renews the session's lifetime until stop is called.
func (s *session) keepAlive(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var renewing conc.WaitGroup
	renewing.Go(func() {
		for ticks := time.Tick(lifetime / 5); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				_, _ = s.client.Do(ctx, client.Extend(lifetime), s.options) // the next tick tries again
			}
		}
	})
	return func() {
		cancel()
		renewing.Wait()
	}
}

func (s *session) destroy(ctx context.Context) {
	ctx, done := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer done()
	_, _ = s.client.Do(ctx, client.Destroy(client.DestroyOptions{}), s.options) // or its lifetime ends it
}
