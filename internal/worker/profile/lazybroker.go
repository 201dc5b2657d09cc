package profile

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc/panics"
	"golang.org/x/sync/singleflight"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// retryDelay is how long a failure to make a broker is remembered.
const retryDelay = 5 * time.Second

// errAbandoned tells those who joined an attempt that its caller has gone.
var errAbandoned = errors.New("the survey was abandoned")

// A lazyBroker makes a profile's broker when it is first needed, since that may take a sandbox.
type lazyBroker struct {
	build    func(ctx context.Context, progress func(string)) (*broker, error)
	flight   singleflight.Group
	ready    atomic.Pointer[broker]
	progress atomic.Pointer[progressMessage]

	// Only the attempt in flight uses these.
	failure  error
	failedAt time.Time
}

type progressMessage struct {
	text     string
	replaced chan struct{}
}

func newLazyBroker(build func(context.Context, func(string)) (*broker, error)) *lazyBroker {
	l := &lazyBroker{build: build}
	l.progress.Store(&progressMessage{replaced: make(chan struct{})})
	return l
}

// get returns the broker. Callers share one attempt to make it, and if its caller goes, another takes over.
func (l *lazyBroker) get(ctx context.Context, progress func(string)) (*broker, error) {
	for l.ready.Load() == nil {
		if err := l.join(ctx, progress); err != nil && !errors.Is(err, errAbandoned) {
			return nil, err
		}
	}
	return l.ready.Load(), nil
}

// join waits for the attempt in flight, or starts one. An attempt never outlasts the call that started it.
func (l *lazyBroker) join(ctx context.Context, progress func(string)) error {
	var started atomic.Bool
	done := l.flight.DoChan("", func() (any, error) {
		started.Store(true)
		return nil, l.attempt(ctx)
	})
	for ctx.Err() == nil {
		message := l.progress.Load()
		if progress != nil && message.text != "" {
			progress(message.text)
		}
		select {
		case result := <-done:
			return result.Err
		case <-message.replaced:
		case <-ctx.Done():
		}
	}
	if started.Load() {
		<-done
	}
	return context.Cause(ctx)
}

func (l *lazyBroker) attempt(ctx context.Context) error {
	switch {
	case ctx.Err() != nil:
		return errAbandoned
	case l.ready.Load() != nil:
		return nil
	case time.Since(l.failedAt) < retryDelay:
		return l.failure
	}
	defer l.report("")
	var b *broker
	var err error
	if recovered := panics.Try(func() { b, err = l.build(ctx, l.report) }); recovered != nil {
		err = wire.Errorf(wire.CodeInternal, "the provider panicked while it was asked for its registries: %v", recovered.Value)
	}
	switch {
	case err == nil:
		l.ready.Store(b)
	case ctx.Err() != nil:
		return errAbandoned
	default:
		l.failure, l.failedAt = err, time.Now()
	}
	return err
}

func (l *lazyBroker) report(text string) {
	close(l.progress.Swap(&progressMessage{text: text, replaced: make(chan struct{})}).replaced)
}
