package worker

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// A room keeps the number of sandboxes that are awake within worker.max_sandboxes.
// When it is full, sessions wait their fair turn, and the longest idle is told to stop.
type room struct {
	limit int

	mu      sync.Mutex
	seated  int
	leaving int              // seats that have been told to stop
	idle    list.List        // of *seat, the longest idle first
	queue   fairQueue[*seat] // not yet granted
	moved   time.Time        // when the queue last did, or was empty
}

// A seat is one sandbox's place in the room.
type seat struct {
	room    *room
	party   party
	granted chan struct{}
	evicted chan struct{}
	listed  *list.Element // in idle
}

func (r *room) newSeat() *seat {
	return &seat{room: r, granted: make(chan struct{}), evicted: make(chan struct{})}
}

// ask returns a seat that may not have been granted yet. Either way it must be left.
func (r *room) ask(who party) *seat {
	s := r.newSeat()
	s.party = who
	r.change(func() {
		if r.queue.push(who, s); r.queue.size == 1 {
			r.moved = time.Now()
		}
	})
	return s
}

// squeezeIn counts a sandbox that is awake already, even above the limit.
func (r *room) squeezeIn() *seat {
	s := r.newSeat()
	close(s.granted)
	r.change(func() { r.seated++ })
	return s
}

// offer marks the seat idle. The channel is closed if another session needs it.
func (s *seat) offer() <-chan struct{} {
	s.room.change(func() {
		if s.listed == nil && !closed(s.evicted) {
			s.listed = s.room.idle.PushBack(s)
		}
	})
	return s.evicted
}

// keep takes back an offer, and reports false if it has been taken up.
func (s *seat) keep() bool {
	s.room.change(s.unlist)
	return !closed(s.evicted)
}

func (s *seat) leave() {
	s.room.change(func() {
		s.unlist()
		if closed(s.granted) {
			s.room.seated--
		} else {
			s.room.queue.remove(s.party, s)
		}
		if closed(s.evicted) {
			s.room.leaving--
		}
	})
}

func (s *seat) unlist() {
	if s.listed != nil {
		s.room.idle.Remove(s.listed)
		s.listed = nil
	}
}

// change applies a change, then grants the seats that are free and frees those that are needed.
func (r *room) change(apply func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	apply()
	for r.seated < r.limit && r.queue.size > 0 {
		close(r.queue.pop().granted)
		r.seated, r.moved = r.seated+1, time.Now()
	}
	for r.seated-r.leaving+r.queue.size > r.limit && r.idle.Len() > 0 {
		s, _ := r.idle.Front().Value.(*seat)
		s.unlist()
		close(s.evicted)
		r.leaving++
	}
}

// stuck reports whether sessions have waited so long that a busy one must give way between two jobs.
func (r *room) stuck() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.queue.size > r.leaving && time.Since(r.moved) > 5*time.Second
}

// load says how many seats are free and taken, and whether a newcomer would have to wait for a busy one.
func (r *room) load() (free, seated int, full bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	free = r.limit - r.seated - r.queue.size
	return free, r.seated, free+r.idle.Len()+r.leaving <= 0
}

func (r *room) free() int {
	free, _, _ := r.load()
	return free
}

func (r *room) awaitEmpty(ctx context.Context) error {
	for r.free() < r.limit {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
