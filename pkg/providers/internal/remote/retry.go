package remote

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/poll"
)

const (
	maxTries   = 8
	firstPause = 75 * time.Millisecond
	maxPause   = 30 * time.Second
)

// A TransientError is one that another try may not meet.
type TransientError struct {
	Err error
	// Throttled says that the service turned the call away, so that it had no effect.
	Throttled bool
	// After is how long the service asked to be left alone.
	After time.Duration
}

func (e *TransientError) Error() string { return e.Err.Error() }
func (e *TransientError) Unwrap() error { return e.Err }

// Retry repeats a call that is safe to repeat, with back-off, while its error is a TransientError.
func Retry(ctx context.Context, try func() error) error {
	return retry(ctx, try, func(*TransientError) bool { return true })
}

// RetryThrottled is Retry for a call that must not take effect twice.
func RetryThrottled(ctx context.Context, try func() error) error {
	return retry(ctx, try, func(e *TransientError) bool { return e.Throttled })
}

func retry(ctx context.Context, try func() error, again func(*TransientError) bool) error {
	pauses := backoff.ExponentialBackOff{InitialInterval: firstPause, MaxInterval: maxPause, Multiplier: 2, RandomizationFactor: 1.0 / 3}
	for tries := 1; ; tries++ {
		err := try()
		transient, ok := errors.AsType[*TransientError](err)
		if !ok {
			return err
		}
		if tries == maxTries || !again(transient) {
			return transient.Err
		}
		if err := poll.Sleep(ctx, min(maxPause, max(transient.After, pauses.NextBackOff()))); err != nil {
			return err
		}
	}
}
