// Package event has the small tools with which the worker's goroutines wait for each other.
package event

import (
	"context"
	"time"
)

// A Latch is an event that happens at most once.
type Latch struct {
	ctx context.Context
	set context.CancelFunc
}

// NewLatch returns a latch that is not set.
func NewLatch() *Latch {
	ctx, set := context.WithCancel(context.Background())
	return &Latch{ctx, set}
}

// Set may be called any number of times.
func (l *Latch) Set() { l.set() }

// IsSet reports whether Set has been called.
func (l *Latch) IsSet() bool { return l.ctx.Err() != nil }

// Done is closed by Set.
func (l *Latch) Done() <-chan struct{} { return l.ctx.Done() }

// Then calls f in a goroutine of its own once the latch is set.
func (l *Latch) Then(f func()) { context.AfterFunc(l.ctx, f) }

// Until returns a context that also ends, with cause, once the latch is set.
func (l *Latch) Until(ctx context.Context, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if l.IsSet() {
		cancel(cause)
	}
	stop := context.AfterFunc(l.ctx, func() { cancel(cause) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Closed reports whether a channel is closed. A nil one is not.
func Closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// Notify wakes whoever waits on a channel of capacity one, now or next.
func Notify(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// Await waits for either channel, of which one may be nil. It returns the cause if ctx has ended.
func Await(ctx context.Context, one, other <-chan struct{}) error {
	select {
	case <-one:
	case <-other:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// Sleep reports false if ctx has ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
