package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/fleet/queue/channel"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// linkDelay spares a quick job the handshake: its result has all of its output.
const linkDelay = 10 * time.Millisecond

var (
	errNoChannel = errors.New("the job's channel is gone")
	errNewKey    = errors.New("the credentials have been replaced")
)

// A follower is the agent's end of a job's channel.
type follower struct {
	request *request
	streams *streams
	// waiting is the caller's context, and ctx that of the links.
	waiting context.Context
	ctx     context.Context
	end     context.CancelFunc
	once    sync.Once
	links   conc.WaitGroup
	// finished is closed once the job has its result.
	finished chan struct{}

	sink           receiver
	rerun          int // of the run whose output the lanes count
	stdout, stderr *lane
	openInput      func() (io.ReadCloser, error) // nil unless input is streamed
	input          channel.Spool
	inputHold      *channel.Hold
	inputErr       atomic.Pointer[error]
}

func newFollower(ctx context.Context, r *request, s *streams, sink receiver) *follower {
	f := &follower{request: r, streams: s, sink: sink, finished: make(chan struct{}), waiting: ctx, openInput: s.input}
	if s.files.compares {
		f.openInput = sink.(replier).reply
	}
	f.ctx, f.end = context.WithCancel(ctx)
	f.stdout, f.stderr = newLanes(f.ctx, r, s, sink.stdout(), s.from)
	if s.downloads() && s.transferred != nil {
		f.stdout.moved = func(done int64) { s.transferred(done, 0) }
	}
	return f
}

// start begins to follow a job that has been claimed, if there is a reason to.
func (f *follower) start() {
	if f.stdout.w == nil && f.stderr.w == nil && f.openInput == nil {
		return
	}
	f.once.Do(func() { f.links.Go(f.run) })
}

func (f *follower) run() {
	if f.openInput != nil {
		f.inputHold = f.input.Hold()
		go f.readInput() // cannot be waited for: it may be blocked on a terminal
	} else {
		select {
		case <-time.After(linkDelay):
		case <-f.finished:
		case <-f.ctx.Done():
			return
		}
	}

	for {
		link, err := f.dial()
		if !errors.Is(err, errNewKey) && (err != nil || f.use(link)) {
			return
		}
	}
}

func (f *follower) dial() (*channel.Link, error) {
	c, ref := f.request.client, f.request.ref
	signer := c.creds()
	dialer := channel.Dialer{
		Key: signer.Signer.Key, Trust: signer.Trust,
		Transport: func(share [32]byte) (channel.Transport, error) { return c.queue.Pipe(share), nil },
		Ask: func(ctx context.Context, message []byte) error {
			if err := c.hearRevocations(ctx)(); err != nil {
				return err
			}
			if c.creds() != signer {
				return errNewKey
			}
			if !closed(f.finished) {
				_, _ = c.queue.Open(ctx, ref.scope, message) // the dialler asks again
				return nil
			}
			var found bool
			err := f.request.persist(ctx, func() (err error) {
				found, err = c.queue.Open(ctx, ref.scope, message)
				return err
			})
			if err == nil && !found {
				return errNoChannel
			}
			return err
		},
	}
	return dialer.Dial(f.ctx, wire.ChannelOpen{Scope: ref.scope, ID: ref.id, Input: f.inputHold != nil})
}

// use reports whether the link lasted to the end of the output.
func (f *follower) use(link *channel.Link) bool {
	var sending, receiving conc.WaitGroup
	defer sending.Wait()
	defer link.Close()
	f.switchToRun(link.Rerun)
	if f.inputHold != nil {
		sending.Go(func() { _ = link.Send(channel.Input, f.inputHold) }) // the next link resumes it
	}
	var stderr error
	receiving.Go(func() { stderr = link.Receive(channel.Stderr, f.stderr.next, f.stderr) })
	stdout := link.Receive(channel.Stdout, f.stdout.next, f.stdout)
	receiving.Wait()
	return stdout == nil && stderr == nil
}

// switchToRun starts the lanes again if the job has: what a reader has had of a lost run cannot be taken back.
func (f *follower) switchToRun(rerun int) {
	if rerun != f.rerun {
		f.rerun, f.stdout.next, f.stdout.lost, f.stderr.next, f.stderr.lost = rerun, 0, 0, 0, 0
		f.stdout.err = cmp.Or(f.stdout.err, f.sink.rewind())
	}
}

// readInput marks the end of the input only at its true end. After an error
// it hangs up instead, and cancels the job.
func (f *follower) readInput() {
	source, err := f.openInput()
	if err == nil {
		defer source.Close()
		buf := make([]byte, 128<<10)
		for offset := int64(0); err == nil && f.ctx.Err() == nil; {
			var n int
			n, err = source.Read(buf)
			_, _ = f.input.WriteAt(buf[:n], offset) // never fails
			offset += int64(n)
			if f.streams.inputSize > 0 && f.streams.transferred != nil {
				f.streams.transferred(offset, f.streams.inputSize)
			}
		}
	}
	if errors.Is(err, io.EOF) {
		f.input.Close()
	} else if err != nil {
		f.inputErr.Store(&err)
		f.end()
		_, _ = controller{f.request}.send(f.waiting, wire.ExecutionRequest{Op: wire.OpCancel}, nil, nil) // or else the worker kills it, for want of a sender
	}
}

func (f *follower) stop() {
	f.end()
	f.links.Wait()
	f.input.Unbrake()
}

// finish delivers the rest of the output: from the result if that has it all, and else from the channel and then the sandbox.
func (f *follower) finish(stored *wire.Result, result *Result) error {
	close(f.finished)
	if f.stdout.w != nil && result.StdoutDropped > 0 || f.stderr.w != nil && result.StderrDropped > 0 {
		f.start()
		f.links.Wait()
	}
	f.stop()
	f.switchToRun(stored.Rerun)
	f.stdout.ctx, f.stderr.ctx = f.waiting, f.waiting
	if err := completeBoth(f.stdout, f.stderr, stored); err != nil {
		return err
	}
	result.StdoutLost, result.StderrLost = f.stdout.lost, f.stderr.lost

	if err := f.inputErr.Load(); err != nil {
		return fmt.Errorf("read the job's input: %w", *err)
	}
	err := undeliveredOutput(result, f.stdout, f.stderr)
	if wire.CodeOf(err) == wire.CodeOutputLost && !f.streams.mayRunCode() { // its receiver judges what a gap means
		return nil
	}
	return err
}

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
