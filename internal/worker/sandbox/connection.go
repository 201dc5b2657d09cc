package sandbox

import (
	"context"
	"errors"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

// A Connection leads to one start of a sandbox. Its Owner closes it.
type Connection struct {
	Sandbox providers.Sandbox
	// Boot names that start.
	Boot string
	// Broker is the sandbox's way out, if it has one.
	Broker *egress.Scope
	// Volume is nil if there is nothing to watch.
	Volume *VolumeWatch

	lost <-chan struct{}
	// staleSettings says that the sandbox was taken as it was, or opened without its way out.
	staleSettings bool
}

func (c *Connection) close() {
	if c != nil {
		_ = c.Sandbox.Close() // there is nothing more to do with it either way
	}
}

// Fatal returns the reason to stop serving a request after a provider's call, if there is one:
// ctx has ended, or another worker has the session.
func Fatal(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, providers.ErrSuperseded), errors.Is(err, queue.ErrNotOwner):
		return queue.ErrNotOwner
	}
	return context.Cause(ctx)
}
