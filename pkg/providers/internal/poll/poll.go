// Package poll waits for what a back end gives no event for.
package poll

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// A Pace gives the first pause between two checks, the factor by which each grows, and the longest.
type Pace struct {
	First, Longest time.Duration
	Growth         float64
}

var errNotYet = errors.New("not yet")

// Until calls check until that is done or fails, or ctx ends. It returns check's error, or ctx's cause.
func (p Pace) Until(ctx context.Context, check func() (done bool, err error)) (err error) {
	var done bool
	_, _ = backoff.Retry(ctx, func() (any, error) { // its error would wrap ours in words of its own
		done, err = check()
		if done || err != nil {
			return nil, nil
		}
		return nil, errNotYet
	}, backoff.WithMaxElapsedTime(0), backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: p.First, MaxInterval: p.Longest, Multiplier: p.Growth}))
	if done || err != nil {
		return err
	}
	return context.Cause(ctx)
}
