package jobio

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/queue/channel"
	"github.com/sandyard-project/sandyard/internal/worker/capacity"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// maxLinks is how many readers one job can have.
	maxLinks = 16
	// readerTimeout is how long a hand-over waits for the readers of a finished job, whose output only this worker has.
	readerTimeout = 5 * time.Second
	// cutTimeout is how long a transfer, or a job's input, waits for an agent who may have been cut off.
	cutTimeout = 30 * time.Second
)

// A Channel is the worker's end of the input and output of one run of a job. It
// lasts from just before the claim until its last reader has all of the output.
type Channel struct {
	// Rerun counts the job's earlier runs.
	Rerun int
	// Stdout and Stderr take the output. They block while a reader is behind.
	Stdout, Stderr *channel.Spool

	session                *Channels
	slot                   queue.Slot
	party                  capacity.Party
	heading                wire.Heading
	stdoutEnds, stderrEnds *process.Capture
	input                  *input
	// ctx bounds the links. Ending it cuts readers off, without telling them that the output has ended.
	ctx context.Context
	cut context.CancelFunc

	mu       sync.Mutex
	links    map[[32]byte]*channel.Link
	expected *expectedReader
	finished bool
}

// An expectedReader is on its way, and the output that it lacks is held for it.
type expectedReader struct {
	holds [2]*channel.Hold
	timer *time.Timer
}

// Output returns what a result keeps of both streams.
func (c *Channel) Output() (stdout, stderr *wire.Output) {
	return c.stdoutEnds.Output(), c.stderrEnds.Output()
}

// Input opens the streamed input at an offset. If the rest of it cannot be had,
// it calls kill: an early end of file would pass for the whole input.
func (c *Channel) Input(offset int64, kill func(*wire.Error)) io.ReadCloser {
	return c.input.open(offset, kill)
}

// StopBlocking lets the job go on without its slow readers.
func (c *Channel) StopBlocking() {
	c.Stdout.Unbrake()
	c.Stderr.Unbrake()
}

// Abandon cuts off the readers of a run that was lost.
func (c *Channel) Abandon() {
	c.cut()
	c.update(c.stopExpecting)
}

// Finish ends the output. A reader who has not come yet is waited for only if the result lacks some of it.
func (c *Channel) Finish() {
	if c.session.Tasks.Context().Err() == nil { // otherwise the job goes on, and this is not its end
		c.Stdout.Close()
		c.Stderr.Close()
	}
	c.session.Budget.addFinished(c)
	truncated := max(c.stdoutEnds.Size(), c.stderrEnds.Size()) > wire.MaxOutputBytes
	if truncated {
		unpin, _ := c.session.Pin()
		reading, cancel := context.WithTimeout(c.ctx, readerTimeout)
		context.AfterFunc(reading, func() {
			cancel()
			unpin()
		})
	}
	c.update(func() {
		c.finished = true
		if !truncated {
			c.stopExpecting()
		}
	})
}

// update applies a change, and has the channel forgotten if nobody needs it any more.
func (c *Channel) update(change func()) {
	c.mu.Lock()
	change()
	over := c.finished && c.expected == nil && len(c.links) == 0
	c.mu.Unlock()
	if over {
		c.cut()
		c.session.forget(c)
	}
}

func (c *Channel) holdBoth() [2]*channel.Hold {
	return [2]*channel.Hold{c.Stdout.Hold(), c.Stderr.Hold()}
}

// isTransfer reports whether the output is a file operation's or an export's, which no sandbox keeps for a reader who has missed some.
func (c *Channel) isTransfer() bool { return c.heading.Op.IsFile() || c.heading.Op == wire.OpExport }

// expect takes over some holds, and releases them when a reader comes or the time is up. It needs c.mu.
func (c *Channel) expect(holds [2]*channel.Hold, timeout time.Duration) {
	c.stopExpecting()
	e := &expectedReader{holds: holds}
	c.expected, e.timer = e, time.AfterFunc(timeout, func() {
		c.update(func() {
			if c.expected == e {
				c.stopExpecting()
			}
		})
	})
}

func (c *Channel) stopExpecting() {
	if e := c.expected; e != nil {
		e.timer.Stop()
		e.holds[0].Release()
		e.holds[1].Release()
		c.expected = nil
	}
}

// serve sends the output down one link, until either end closes it or it falls silent.
func (c *Channel) serve(open *wire.ChannelOpen) {
	ctx, cut := context.WithCancel(c.ctx)
	defer cut()
	defer c.session.Keys.OnRevoke(open.Key, cut)()
	var link *channel.Link
	var holds [2]*channel.Hold
	c.update(func() {
		link = c.accept(ctx, open)
		if link != nil {
			holds = c.holdBoth()
			c.stopExpecting()
		}
	})
	if link == nil {
		return
	}
	var lanes conc.WaitGroup
	for i, lane := range []channel.Lane{channel.Stdout, channel.Stderr} {
		lanes.Go(func() { _ = link.Send(lane, holds[i]) }) // the agent dials again
	}
	<-link.Done()
	lanes.Wait()
	link.Close()
	c.update(func() {
		delete(c.links, open.Share)
		switch alone := c.isTransfer() && len(c.links) == 0 && ctx.Err() == nil; {
		case alone && errors.Is(link.Err(), channel.ErrSilent):
			c.expect(holds, cutTimeout)
		case alone && !c.finished: // an agent also closes a link that has lost a frame, and dials again
			c.expect(holds, channel.WorkerTimeout)
		default:
			holds[0].Release()
			holds[1].Release()
		}
	})
}

// accept returns nil for a request that it has answered before. It needs c.mu.
func (c *Channel) accept(ctx context.Context, open *wire.ChannelOpen) *channel.Link {
	if c.links[open.Share] != nil || len(c.links) >= maxLinks || c.ctx.Err() != nil {
		return nil
	}
	pipe, err := c.session.Pipe(open.Share)
	if err != nil {
		return nil
	}
	link, err := channel.Accept(ctx, pipe, open, c.Rerun, c.session.Signer)
	if err != nil {
		return nil
	}
	c.links[open.Share] = link
	if open.Input {
		c.input.offer(link)
	}
	return link
}
