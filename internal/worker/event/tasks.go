package event

import (
	"context"
	"sync"

	"github.com/rs/zerolog"
	"github.com/sourcegraph/conc/panics"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// ErrPanicked is what Contain makes of a panic. It can be a request's result.
var ErrPanicked = wire.Errorf(wire.CodeInternal, "the worker hit a fault of its own while serving this request; its log has the details")

// Contain calls step. If that panics, it logs the stack and returns ErrPanicked.
func Contain(log zerolog.Logger, step func() error) (err error) {
	if p := panics.Try(func() { err = step() }); p != nil {
		log.Error().Str("event", "panic").Interface("value", p.Value).Bytes("stack", p.Stack).Msg("a request panicked")
		return ErrPanicked
	}
	return err
}

// Tasks is a group of goroutines with one context, which the first error ends.
type Tasks struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	log    zerolog.Logger
	all    sync.WaitGroup

	mu      sync.Mutex
	running int
	closed  bool
}

// NewTasks returns a group that must be closed.
func NewTasks(ctx context.Context, log zerolog.Logger) *Tasks {
	t := &Tasks{log: log}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	return t
}

// Context is the one that the tasks get.
func (t *Tasks) Context() context.Context { return t.ctx }

// Cancel ends the context.
func (t *Tasks) Cancel(cause error) { t.cancel(cause) }

// Go runs a task in a new goroutine, and reports false if the group is closed.
func (t *Tasks) Go(task func(context.Context) error) bool {
	if !t.add() {
		return false
	}
	go t.run(task)
	return true
}

// Do runs a task in the caller's goroutine, unless the group is closed.
func (t *Tasks) Do(task func(context.Context) error) {
	if t.add() {
		t.run(task)
	}
}

func (t *Tasks) add() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.running++
		t.all.Add(1)
	}
	return !t.closed
}

func (t *Tasks) run(task func(context.Context) error) {
	defer t.all.Done()
	if err := Contain(t.log, func() error { return task(t.ctx) }); err != nil {
		t.cancel(err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running--
}

// CloseIfIdle refuses new tasks if none is running and idle agrees, and reports whether it does.
func (t *Tasks) CloseIfIdle(idle func() bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = t.closed || t.running == 0 && idle()
	return t.closed
}

// Close ends the context, and waits for the tasks.
func (t *Tasks) Close() {
	t.cancel(nil)
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.all.Wait()
}
