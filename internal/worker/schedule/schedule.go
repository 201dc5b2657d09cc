// Package schedule keeps a session's requests in order, from their arrival until each has its result.
package schedule

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// maxLasting background jobs, shells and forwards can be open in a session, and maxConcurrent with those that control them.
	maxLasting, maxConcurrent = 64, 256
	// Behind shelveAfter others, an entry keeps no body of more than shelveBytes in memory.
	shelveAfter, shelveBytes = 8, 2 << 10
)

// A Schedule holds the requests of one session that wait or run. It is safe for concurrent use.
type Schedule struct {
	busy    func()
	arrived chan struct{}

	mu         sync.Mutex
	turns      []*Entry // those that wait for theirs, in order
	open       map[queue.Slot]*Entry
	concurrent map[*Entry]struct{} // those of open
	// later has, for each open destroy, the slots of the entries behind it.
	later map[*Entry][]queue.Slot
	// paused says that something other than a request has the turn.
	paused bool
}

// New returns an empty schedule. It calls busy, which must not block, every BusyEvery while a request waits behind another.
func New(busy func()) *Schedule {
	return &Schedule{
		busy: busy, arrived: make(chan struct{}, 1),
		open: map[queue.Slot]*Entry{}, concurrent: map[*Entry]struct{}{}, later: map[*Entry][]queue.Slot{},
	}
}

// Observe must see the slot of each entry of the log. It reports whether an open request has that slot already.
func (s *Schedule) Observe(slot queue.Slot) (duplicate bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for destroy := range s.later {
		s.later[destroy] = append(s.later[destroy], slot)
	}
	return s.open[slot] != nil
}

// CheckRoom refuses a request if too many like it are open, and otherwise says whether it will wait behind another.
func (s *Schedule) CheckRoom(e *Entry) (behind bool, refusal *wire.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	behind = e.Traits.Order.TakesTurn() && len(s.open) > len(s.concurrent)
	if !e.Traits.Order.Concurrent() || e.Request.Inherited {
		return behind, nil
	}
	lasting := 0
	for other := range s.concurrent {
		if other.Listing != nil {
			lasting++
		}
	}
	if len(s.concurrent) >= maxConcurrent || e.Listing != nil && lasting >= maxLasting {
		return false, queue.OverQuota("a session can have %d background jobs, shells and forwarded ports, and %d requests out of turn in all; "+
			"nothing ran, and trying again can help once one has ended", maxLasting, maxConcurrent)
	}
	return behind, nil
}

// Add takes in a request of size bytes, and withdraws it if it misses its deadline.
func (s *Schedule) Add(e *Entry, size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	behind := s.paused || len(s.open) > len(s.concurrent)
	for other := range s.concurrent {
		behind = behind || !other.Started.IsSet()
	}
	if e.Traits.Order.TakesTurn() {
		if len(s.turns) >= shelveAfter && size > shelveBytes {
			e.Request, e.Shelved = e.Request.WithoutBody(), true
			e.Report = e.Report.With(e.Request)
		}
		s.turns = append(s.turns, e)
		event.Notify(s.arrived)
	}
	s.open[e.Request.Slot] = e
	if e.Traits.Order.Concurrent() {
		s.concurrent[e] = struct{}{}
	}
	if e.Traits.Destroys {
		s.later[e] = nil
	}
	e.Deadline.watch(behind, s.busy, func(why *wire.Error) { e.Withdraw(admission.Refused(why)) })
}

// Pause has requests count as waiting behind their session's own work, so that their default deadlines move, until resume is called.
func (s *Schedule) Pause() (resume func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.paused = true
	for _, e := range s.open {
		e.Deadline.Suspend()
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.paused = false
	}
}

// Settle takes out a request that needs nothing more from this worker. It may be called again, and for one that was never added.
func (s *Schedule) Settle(e *Entry) {
	dropFollowers(e, s.Open) // before the next request gets its turn
	s.mu.Lock()
	if s.open[e.Request.Slot] == e {
		delete(s.open, e.Request.Slot)
	}
	delete(s.concurrent, e)
	delete(s.later, e)
	s.mu.Unlock()
	e.Deadline.unwatch()
	e.Usage.End()
	e.Settled.Set()
}

// NextTurn waits for the next request that takes a turn. It returns nil once ctx has ended.
func (s *Schedule) NextTurn(ctx context.Context) *Entry {
	for ctx.Err() == nil {
		var e *Entry
		s.mu.Lock()
		if len(s.turns) > 0 {
			e, s.turns[0], s.turns = s.turns[0], nil, s.turns[1:]
		}
		s.mu.Unlock()
		if e == nil {
			_ = event.Await(ctx, s.arrived, nil)
		} else if !e.Settled.IsSet() {
			return e
		}
	}
	return nil
}

// AwaitEarlier returns once no earlier request must go first. order.go has the rules.
func (s *Schedule) AwaitEarlier(ctx context.Context, e *Entry, hasSandbox func() bool) error {
	for ctx.Err() == nil && e.Traits.Order != WithTarget && e.Traits.Order != AtOnce {
		ahead := obstacle{entry: s.earlierSetting(e)}
		if ahead.entry == nil && e.Traits.Order == OutOfTurn {
			ahead = obstacleTo(e, s.Open(), hasSandbox())
		}
		if ahead.entry == nil {
			break
		}
		select {
		case <-ahead.entry.Settled.Done():
		case <-ahead.one:
		case <-ahead.other:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (s *Schedule) earlierSetting(e *Entry) *Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	for other := range s.concurrent {
		if (other.Traits.SetsLifetime || other.Traits.SetsCredential) && other.Request.Seq < e.Request.Seq {
			return other
		}
	}
	return nil
}

// Demand returns how many jobs the session runs or could start now, and whether it has any request open.
func (s *Schedule) Demand() (jobs int, open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	turn := len(s.open) > len(s.concurrent)
	for e := range s.concurrent {
		switch {
		case e.Started.IsSet():
		case e.Traits.Order.TakesTurn():
			turn = true
		default:
			jobs++
		}
	}
	if turn {
		jobs++
	}
	return jobs, len(s.open) > 0
}

// Find returns the open request with an id, or nil.
func (s *Schedule) Find(id string) *Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[queue.SlotOfID(id)]
}

func bySeq(a, b *Entry) int { return cmp.Compare(a.Request.Seq, b.Request.Seq) }

// Open returns all requests that wait or run, in the order of the log.
func (s *Schedule) Open() []*Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.open), bySeq)
}

// Concurrent returns those of Open whose jobs run beside others.
func (s *Schedule) Concurrent() []*Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Keys(s.concurrent), bySeq)
}

// Unsettled lists the concurrent jobs whose outcome a sandbox must go on holding, under both numbers that it may know each by.
func (s *Schedule) Unsettled() (seqs []uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.open {
		if e.Traits.Order.Concurrent() || e.Unreadable {
			seqs = append(seqs, e.Request.Seq, e.Request.TimeSeq())
		}
	}
	return seqs
}

// Jobs lists the background jobs, shells and forwards.
func (s *Schedule) Jobs() (jobs []wire.JobInfo) {
	for _, e := range s.Concurrent() {
		if e.Listing != nil {
			info := *e.Listing
			info.Pid = int(e.pid.Load())
			jobs = append(jobs, info)
		}
	}
	return jobs
}

// ComesAfter reports whether a slot is that of an entry behind an open destroy.
func (s *Schedule) ComesAfter(destroy *Entry, slot queue.Slot) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.later[destroy], slot)
}

// Turn returns nil unless a request waits behind another.
func (s *Schedule) Turn() *wire.Turn {
	queued := slices.DeleteFunc(s.Open(), func(e *Entry) bool {
		return e.Unreadable || !e.Traits.Order.TakesTurn() || e.Traits.Order.Concurrent() && e.Started.IsSet()
	})
	if len(queued) < 2 {
		return nil
	}
	r := queued[0].Request
	turn := &wire.Turn{Holder: wire.JobInfo{
		ID: r.ID, Session: r.Heading.Session, Op: r.Heading.Op, Issued: r.Origin.Issued, Request: r.Hash, Work: r.Origin.Work, Message: r.Origin.Message,
	}}
	for _, e := range queued[1:min(len(queued), 1+wire.MaxWaitingListed)] {
		turn.Waiting = append(turn.Waiting, e.Request.ID)
	}
	return turn
}
