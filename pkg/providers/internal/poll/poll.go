// Package poll waits for what a back end gives no event for.
package poll

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// A Pace gives the first pause between two checks, the factor by which each grows, and the longest.
type Pace struct {
	First, Longest time.Duration
	Growth         float64
}

// Until calls check until that is done or fails, or ctx ends. It returns check's error, or ctx's cause.
func (p Pace) Until(ctx context.Context, check func() (done bool, err error)) error {
	pauses := backoff.ExponentialBackOff{InitialInterval: p.First, MaxInterval: p.Longest, Multiplier: p.Growth}
	for {
		if done, err := check(); done || err != nil {
			return err
		}
		if err := Sleep(ctx, pauses.NextBackOff()); err != nil {
			return err
		}
	}
}

// Sleep returns ctx's cause if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
