package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// doubling pauses for 10 ms, and then twice as long each time, up to a limit.
func doubling(limit time.Duration) backoff.RetryOption {
	return backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: 10 * time.Millisecond, Multiplier: 2, MaxInterval: limit})
}

// retry repeats a step until it succeeds, returns a backoff.Permanent error, or ctx ends. It logs once that the step is stuck.
func (c *Conn) retry(ctx context.Context, name string, step func() error, options ...backoff.RetryOption) error {
	const stuckAfter = 9
	failures := 0
	logOnce := backoff.WithNotify(func(err error, _ time.Duration) {
		failures++
		if failures == stuckAfter {
			c.log.Warn().Err(err).Str("step", name).Msg("JetStream keeps failing; still trying")
		}
	})
	options = append([]backoff.RetryOption{doubling(time.Second), backoff.WithMaxElapsedTime(0), logOnce}, options...)
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, c.failover.observe(step) }, options...)
	switch ended := backoff.AsRetryError(err); {
	case ended == nil:
		return nil
	case errors.Is(ended.Cause, backoff.ErrPermanent):
		return ended.LastErr
	}
	return fmt.Errorf("%s: %w", name, err)
}

// persist is retry for a step that is safe to repeat. It bounds each try, and stops at a *wire.Error.
func (c *Conn) persist(ctx context.Context, name string, step func(context.Context) error) error {
	return c.retry(ctx, name, func() error {
		ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
		defer cancel()
		err := step(ctx)
		if wire.CodeOf(err) != "" {
			return backoff.Permanent(err)
		}
		return err
	})
}
