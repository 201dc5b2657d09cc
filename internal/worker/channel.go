package worker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/queue/channel"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxLinks is how many readers one job can have.
const maxLinks = 16

// A jobChannel is the worker's end of one job's input and output. It lasts
// from just before the claim until its last reader has all of the output.
type jobChannel struct {
	session        *session
	ticket         *ticket
	rerun          int
	stdout, stderr channel.Spool
	// ctx bounds the links. Ending it cuts readers off, without telling them that the output has ended.
	ctx context.Context
	cut context.CancelFunc
	// offers holds the latest link that offers the job's input.
	offers chan *channel.Link

	mu       sync.Mutex
	links    map[[32]byte]*channel.Link
	expected *expectation
	finished bool
	feeding  *channel.Link
	starved  *wire.Error
}

// An expectation holds the start of the output for a reader who is on the way.
type expectation struct {
	holds [2]*channel.Hold
	timer *time.Timer
}

// openChannel gives each run of the job a channel and output of its own.
func (j *job) openChannel(claim *queue.Claim) {
	if old := j.channel; old != nil {
		if old.rerun == claim.Attempt-1 {
			return
		}
		old.cut()
		old.update(old.stopExpecting)
		j.resetOutput()
	}
	c := &jobChannel{session: j.session, ticket: j.ticket, rerun: claim.Attempt - 1, offers: make(chan *channel.Link, 1)}
	// With nobody reading, the spools buffer only what no sandbox could repeat.
	lazy := j.profile != nil && slices.Contains(j.profile.public.Capabilities.Operations, wire.OpLogs)
	budget := &j.session.output.spools
	c.stdout, c.stderr = channel.Spool{Budget: budget, Ends: j.stdout, Lazy: lazy}, channel.Spool{Budget: budget, Ends: j.stderr, Lazy: lazy}
	c.ctx, c.cut = context.WithCancel(j.session.ctx)
	context.AfterFunc(c.ctx, func() {
		c.stdout.Discard()
		c.stderr.Discard()
	})
	if j.hints.Followed {
		c.mu.Lock()
		c.expected = &expectation{c.holdBoth(), time.AfterFunc(channel.Patience, func() { c.update(c.stopExpecting) })}
		c.mu.Unlock()
	}
	j.channel = c
	j.session.mu.Lock()
	defer j.session.mu.Unlock()
	j.session.channels[j.slot] = c
}

func (c *jobChannel) holdBoth() [2]*channel.Hold {
	return [2]*channel.Hold{c.stdout.Hold(), c.stderr.Hold()}
}

func (c *jobChannel) stopExpecting() {
	if e := c.expected; e != nil {
		e.timer.Stop()
		e.holds[0].Release()
		e.holds[1].Release()
		c.expected = nil
	}
}

// update applies a change, and forgets the channel if nobody needs it any more.
func (c *jobChannel) update(change func()) {
	c.mu.Lock()
	change()
	over := c.finished && c.expected == nil && len(c.links) == 0
	c.mu.Unlock()
	if s := c.session; over {
		c.cut()
		s.lingering.remove(c)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.channels[c.ticket.slot] == c {
			delete(s.channels, c.ticket.slot)
			s.wakeRunner()
		}
	}
}

func (c *jobChannel) unbrake() {
	c.stdout.Unbrake()
	c.stderr.Unbrake()
}

// finish ends the output. A reader who has not come yet is waited for only if
// the result lacks some of it.
func (c *jobChannel) finish(truncated bool) {
	if c.session.ctx.Err() == nil { // otherwise the job goes on, and this is not its end
		c.stdout.Close()
		c.stderr.Close()
	}
	if c.session.lingering.add(c); truncated {
		c.pinForReaders()
	}
	c.update(func() {
		if c.finished = true; !truncated {
			c.stopExpecting()
		}
	})
}

// openLink answers a request for a link, if a key that could have sent the job signed it.
func (s *session) openLink(message []byte) (found bool) {
	open, err := wire.OpenChannelOpen(message)
	if err != nil || open.Scope != s.owned.Place.Scope {
		return false
	}
	s.mu.Lock()
	c := s.channels[queue.SlotOfID(open.ID)]
	s.mu.Unlock()
	return c != nil && s.spawn(func(ctx context.Context) error {
		if key, err := s.queue.AgentKey(ctx, s.owned.Place, open.Key); err == nil && key.Permits(c.ticket.heading) == nil {
			c.serve(open)
		}
		return nil
	})
}

// serve sends the output down one link, until either end closes it or it falls silent.
func (c *jobChannel) serve(open *wire.ChannelOpen) {
	ctx, cut := context.WithCancel(c.ctx)
	defer cut()
	defer c.session.queue.OnRevoke(open.Key, cut)()
	var link *channel.Link
	var holds [2]*channel.Hold
	c.update(func() {
		if link = c.accept(ctx, open); link != nil {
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
	holds[0].Release()
	holds[1].Release()
	c.update(func() { delete(c.links, open.Share) })
}

// accept returns nil for a request that it has answered before. c.mu is held.
func (c *jobChannel) accept(ctx context.Context, open *wire.ChannelOpen) *channel.Link {
	if c.links[open.Share] != nil || len(c.links) >= maxLinks || c.ctx.Err() != nil {
		return nil
	}
	pipe, err := c.session.owned.Pipe(open.Share)
	if err != nil {
		return nil
	}
	link, err := channel.Accept(ctx, pipe, open, c.rerun, c.session.creds.Signer)
	if err != nil {
		return nil
	}
	if c.links == nil {
		c.links = map[[32]byte]*channel.Link{}
	}
	c.links[open.Share] = link
	if open.Input {
		select {
		case <-c.offers:
		default:
		}
		c.offers <- link
	}
	return link
}
