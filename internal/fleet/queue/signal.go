package queue

import (
	"context"
	"time"
)

// A signal wakes one waiter, and is kept if there is none yet.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait lasts at most for limit, and reports false if ctx has ended.
func (s signal) wait(ctx context.Context, limit time.Duration) bool {
	select {
	case <-s:
	case <-time.After(limit):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// await returns once a condition holds, which it tests at each signal, or ctx ends.
func (s signal) await(ctx context.Context, holds func() bool) {
	for !holds() {
		select {
		case <-s:
		case <-ctx.Done():
			return
		}
	}
}

// sleep reports false if ctx has ended.
func sleep(ctx context.Context, d time.Duration) bool { return signal(nil).wait(ctx, d) }
