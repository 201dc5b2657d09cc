package worker

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue/channel"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// senderPatience is how long a job waits for a link that brings its input.
const senderPatience = 7 * time.Second

// input opens the streamed input at an offset. If the rest of it cannot be had,
// the job is killed: an early end of file would pass for the whole input.
func (c *jobChannel) input(offset int64) io.ReadCloser {
	r, w := io.Pipe()
	ctx, stop := context.WithCancel(c.session.ctx)
	c.session.spawn(func(context.Context) error {
		err := c.feed(ctx, &inputSink{w: w, next: offset})
		if why, starved := errors.AsType[*wire.Error](err); starved {
			c.update(func() { c.starved = why })
			c.ticket.cancelled.set()
		}
		w.CloseWithError(err)
		return nil
	})
	context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
	return inputReader{r, stop}
}

type inputReader struct {
	io.Reader
	stop context.CancelFunc
}

func (r inputReader) Close() error {
	r.stop()
	return nil
}

// feed takes the input from one link after another, until its end.
func (c *jobChannel) feed(ctx context.Context, sink *inputSink) error {
	// A link's lane is read once, so the agent must dial again for a second reading.
	c.mu.Lock()
	used := c.feeding
	c.mu.Unlock()
	if used != nil {
		used.Close()
	}
	for {
		var link *channel.Link
		select {
		case link = <-c.offers:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(senderPatience):
			return wire.Errorf(wire.CodeInvalidRequest, "the sender of the job's input went away after %d bytes, so the job was killed", sink.next)
		}
		c.update(func() { c.feeding = link })
		err := link.Receive(channel.Input, sink.next, sink)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err == nil || wire.CodeOf(err) != "" {
			return err
		}
	}
}

// inputFailure says why the job was killed for want of its input, if it was.
func (c *jobChannel) inputFailure() *wire.Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.starved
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
