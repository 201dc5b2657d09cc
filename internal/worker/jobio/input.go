package jobio

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue/channel"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// hangUpTimeout is how long a job waits for a sender who has closed its link, or whose job is a shell or a forward.
const hangUpTimeout = 7 * time.Second

// An input joins what a sender streams, over one link after another.
type input struct {
	tasks *event.Tasks
	// timeout is how long it waits for a sender who may have been cut off.
	timeout time.Duration
	offered chan *channel.Link // the latest that has not been read
	reading atomic.Pointer[channel.Link]
}

func newInput(tasks *event.Tasks, timeout time.Duration) *input {
	return &input{tasks: tasks, timeout: timeout, offered: make(chan *channel.Link, 1)}
}

// offer replaces any earlier offer. Calls must not overlap.
func (in *input) offer(link *channel.Link) {
	select {
	case <-in.offered:
	default:
	}
	in.offered <- link
}

func (in *input) open(offset int64, kill func(*wire.Error)) io.ReadCloser {
	r, w := io.Pipe()
	ctx, stop := context.WithCancel(in.tasks.Context())
	in.tasks.Go(func(context.Context) error {
		err := in.copy(ctx, &inputSink{w: w, next: offset})
		if why, starved := errors.AsType[*wire.Error](err); starved {
			kill(why)
		}
		w.CloseWithError(err)
		return nil
	})
	context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
	return inputReader{r, stop}
}

// copy returns nil at the end of the input, and a *wire.Error if that will not come.
func (in *input) copy(ctx context.Context, sink *inputSink) error {
	// A link's lane is read once, so the agent must dial again for a second reading.
	if used := in.reading.Load(); used != nil {
		used.Close()
	}
	for timeout := in.timeout; ; {
		var link *channel.Link
		select {
		case link = <-in.offered:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(timeout):
			return wire.Errorf(wire.CodeFleetUnavailable, "the sender of the job's input went away after %d bytes, and was not back within %v, so the job was killed", sink.next, timeout)
		}
		in.reading.Store(link)
		err := link.Receive(channel.Input, sink.next, sink)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err == nil || wire.CodeOf(err) != "" {
			return err
		}
		timeout = in.timeout
		if errors.Is(err, channel.ErrClosed) {
			timeout = hangUpTimeout
		}
	}
}

type inputReader struct {
	io.Reader
	stop context.CancelFunc
}

func (r inputReader) Close() error {
	r.stop()
	return nil
}

// An inputSink takes bytes with no gap, up to the limit.
type inputSink struct {
	w    io.Writer
	next int64
}

func (s *inputSink) WriteAt(p []byte, offset int64) (int, error) {
	switch {
	case offset != s.next:
		return 0, wire.Errorf(wire.CodeInternal, "the job's input could not be resumed at byte %d, so the job was killed", s.next)
	case offset+int64(len(p)) > wire.MaxFileBytes:
		return 0, wire.Errorf(wire.CodeTooLarge, "the input is over the limit of %d bytes (1 GiB), so the job was killed", wire.MaxFileBytes)
	case len(p) == 0:
		return 0, nil
	}
	n, err := s.w.Write(p)
	s.next += int64(n)
	return n, err
}
