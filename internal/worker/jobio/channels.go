// Package jobio carries a job's live output to its readers, and its streamed input from its sender.
package jobio

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/queue/channel"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Channels holds those of one session's jobs. Its exported fields must be set before use.
type Channels struct {
	Place  queue.Place
	Budget *Budget
	Keys   admission.Keys
	Signer wire.Signer
	Tasks  *event.Tasks
	Pipe   func(share [32]byte) (*queue.Pipe, error)
	// Pin holds a hand-over of the session back.
	Pin func() (unpin func(), leaving bool)

	mu     sync.Mutex
	bySlot map[queue.Slot]*Channel
}

// Open returns the channel for one run of a job, which must be finished. rerun counts the runs before it.
func (s *Channels) Open(r *admission.Request, rerun int) *Channel {
	senderTimeout := cutTimeout
	if r.Heading.Op == wire.OpShell || r.Heading.Op == wire.OpForward {
		senderTimeout = hangUpTimeout
	}
	c := &Channel{
		session: s, slot: r.Slot, party: r.Party(), heading: r.Heading, Rerun: rerun,
		stdoutEnds: process.NewCapture(wire.MaxOutputBytes), stderrEnds: process.NewCapture(wire.MaxOutputBytes),
		input: newInput(s.Tasks, senderTimeout), links: map[[32]byte]*channel.Link{},
	}
	// With nobody reading, the spools buffer only what no sandbox could repeat.
	lazy := r.Profile != nil && slices.Contains(r.Profile.Public.Capabilities.Operations, wire.OpLogs)
	c.Stdout = &channel.Spool{Budget: &s.Budget.spools, Ends: c.stdoutEnds, Lazy: lazy}
	c.Stderr = &channel.Spool{Budget: &s.Budget.spools, Ends: c.stderrEnds, Lazy: lazy}
	c.ctx, c.cut = context.WithCancel(s.Tasks.Context())
	context.AfterFunc(c.ctx, func() {
		c.Stdout.Discard()
		c.Stderr.Discard()
	})
	if r.Hints.Followed {
		timeout := channel.WorkerTimeout
		if c.isTransfer() {
			timeout = cutTimeout
		}
		c.update(func() { c.expect(c.holdBoth(), timeout) })
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bySlot == nil {
		s.bySlot = map[queue.Slot]*Channel{}
	}
	s.bySlot[r.Slot] = c
	return c
}

// Accept serves a request for a link, if a key that could have sent the job signed it. It reports whether there is such a job.
func (s *Channels) Accept(message []byte) (found bool) {
	open, err := wire.OpenChannelOpen(message)
	if err != nil || open.Scope != s.Place.Scope {
		return false
	}
	s.mu.Lock()
	c := s.bySlot[queue.SlotOfID(open.ID)]
	s.mu.Unlock()
	return c != nil && s.Tasks.Go(func(ctx context.Context) error {
		if key, err := s.Keys.AgentKey(ctx, s.Place, open.Key); err == nil && !key.ExpiredAt(time.Now()) && key.Permits(c.heading) == nil {
			c.serve(open)
		}
		return nil
	})
}

// Empty reports whether no job is running, and none has readers left.
func (s *Channels) Empty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.bySlot) == 0
}

func (s *Channels) forget(c *Channel) {
	s.Budget.removeFinished(c)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bySlot[c.slot] == c {
		delete(s.bySlot, c.slot)
	}
}
