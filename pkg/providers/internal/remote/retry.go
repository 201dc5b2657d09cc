package remote

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

const (
	maxTries   = 8
	firstPause = 100 * time.Millisecond
	maxPause   = 30 * time.Second
)

// A PassingError is one that another try may not meet.
type PassingError struct {
	Err error
	// Throttled says that the service turned the call away, so that it had no effect.
	Throttled bool
	// After is how long the service asked to be left alone.
	After time.Duration
}

func (p *PassingError) Error() string { return p.Err.Error() }
func (p *PassingError) Unwrap() error { return p.Err }

// Retry repeats a call that is safe to repeat, with back-off, while its error is a PassingError.
func Retry(ctx context.Context, try func() error) error {
	return retry(ctx, try, func(*PassingError) bool { return true })
}

// RetryThrottled is Retry for a call that must not take effect twice.
func RetryThrottled(ctx context.Context, try func() error) error {
	return retry(ctx, try, func(p *PassingError) bool { return p.Throttled })
}

func retry(ctx context.Context, try func() error, again func(*PassingError) bool) error {
	for tries, pause := 1, firstPause; ; tries, pause = tries+1, 2*pause {
		err := try()
		passing, ok := errors.AsType[*PassingError](err)
		if !ok {
			return err
		}
		if tries == maxTries || !again(passing) {
			return passing.Err
		}
		if err := Sleep(ctx, min(maxPause, max(passing.After, pause/2+rand.N(pause/2)))); err != nil {
			return err
		}
	}
}

// Sleep returns an error if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
