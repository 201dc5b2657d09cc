package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// letGoGrace is how long a Run whose context has ended may stay stuck in
	// the connection before that is closed under it.
	letGoGrace = 100 * time.Millisecond
	// maxOffset is beyond any real stream, and far from overflow.
	maxOffset = 1 << 53
)

// A Job is a program to run or to collect. Its other fields mean what they do
// in providers.Job.
type Job struct {
	Seq            uint64
	Program        stream.Program
	Timeout        time.Duration
	Cancel         <-chan struct{}
	Collect        bool
	Input          func(offset int64) io.ReadCloser
	Stdout, Stderr io.WriterAt

	// Name, Aside and Keep are those of a stream.Job.
	Name    string
	Aside   bool
	Keep    []uint64
	Started func(pid int)
	// Displays takes a cell's, as they travel.
	Displays io.WriterAt
}

// Run starts the job unless the guest has done so, and follows it to its end.
// Ending ctx leaves the job running.
func (c *Client) Run(ctx context.Context, job Job) (stream.Exit, error) {
	if err := ctx.Err(); err != nil {
		return stream.Exit{}, err
	}
	returned := make(chan struct{})
	defer close(returned)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-returned:
		case <-time.After(letGoGrace):
			_ = c.Close()
		}
	})()

	exit, err := c.run(ctx, job, returned)
	switch {
	case err == nil:
		return exit, nil
	case ctx.Err() != nil:
		return stream.Exit{}, ctx.Err()
	}
	return stream.Exit{}, fmt.Errorf("follow the job: %w", err)
}

func (c *Client) run(ctx context.Context, job Job, returned <-chan struct{}) (stream.Exit, error) {
	s, err := c.takeStream()
	if err != nil {
		return stream.Exit{}, err
	}
	defer func() { go c.replace(s) }() // it ends with the session at the latest
	defer context.AfterFunc(ctx, func() { _ = s.SetReadDeadline(time.Now()) })()

	start := &stream.Job{Program: job.Program, Timeout: wire.MillisOf(job.Timeout), HasInput: job.Input != nil, Collect: job.Collect}
	start.Name, start.Aside, start.Keep = job.Name, job.Aside, job.Keep
	select {
	case <-job.Cancel:
		start.Cancelled = true
	default:
	}
	frames := stream.NewFramer(s, stream.MaxReplyBytes)
	if err := frames.Send(stream.Request{Seq: job.Seq, Job: start}, nil); err != nil {
		return stream.Exit{}, err
	}
	go func() {
		select {
		case <-job.Cancel:
			_ = frames.Send(stream.Control{Cancel: true}, nil) // a broken stream shows when reading
		case <-returned:
		}
	}()
	return c.follow(ctx, job, frames)
}

// takeStream saves a job the opening of one, if the last has left it a spare.
func (c *Client) takeStream() (*yamux.Stream, error) {
	if s := c.spare.Swap(nil); s != nil {
		return s, nil
	}
	return c.session.OpenStream()
}

func (c *Client) replace(used *yamux.Stream) {
	if used.Close() != nil || c.spare.Load() != nil {
		return
	}
	if s, err := c.session.OpenStream(); err == nil && !c.spare.CompareAndSwap(nil, s) {
		_ = s.Close()
	}
}

// release closes a stream without waiting for a guest that may not be reading.
// The goroutine ends with the session at the latest.
func release(s *yamux.Stream) { go func() { _ = s.Close() }() }

func (c *Client) follow(ctx context.Context, job Job, frames *stream.Framer) (stream.Exit, error) {
	stdout, stderr, displays := output{to: job.Stdout}, output{to: job.Stderr}, output{to: job.Displays}
	var input *feeder
	for ctx.Err() == nil {
		var event stream.Event
		payload, err := frames.Receive(&event)
		if err != nil {
			return stream.Exit{}, err
		}
		switch event.Kind { //nolint:exhaustive // any other has no place in a job's stream
		case stream.EventStdout:
			err = stdout.write(payload, event.Offset)
		case stream.EventStderr:
			err = stderr.write(payload, event.Offset)
		case stream.EventDisplays:
			err = displays.write(payload, event.Offset)
		case stream.EventStarted:
			if job.Started != nil {
				job.Started(max(event.Pid, 1))
			}
		case stream.EventWantInput:
			if input != nil {
				return stream.Exit{}, errors.New("the guest asked for input twice")
			}
			if input, err = c.feed(job); err == nil {
				defer input.stop()
			}
		case stream.EventExit:
			return checkExit(event.Exit)
		case stream.EventForgotten:
			err = ErrForgotten
		default:
			err = fmt.Errorf("the guest sent an event of the unknown kind %d", event.Kind)
		}
		if err != nil {
			return stream.Exit{}, err
		}
	}
	return stream.Exit{}, ctx.Err()
}

// An output passes one of a job's streams on, at rising offsets.
type output struct {
	to   io.WriterAt
	size int64
}

func (o *output) write(p []byte, offset int64) error {
	if len(p) == 0 || offset < o.size || offset > maxOffset {
		return fmt.Errorf("the guest sent %d bytes of output at offset %d, after %d", len(p), offset, o.size)
	}
	o.size = offset + int64(len(p))
	if o.to == nil {
		return nil
	}
	_, err := o.to.WriteAt(p, offset)
	return err
}
