package worker

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// A room keeps the number of sandboxes that are awake within worker.max_sandboxes.
// When it is full, sessions wait in order, and the longest idle is told to stop.
type room struct {
	limit int

	mu      sync.Mutex
	seated  int
	leaving int       // seats that have been told to stop
	idle    list.List // of *seat, the longest idle first
	queue   list.List // of *seat, not yet granted
}

// A seat is one sandbox's place in the room.
type seat struct {
	room    *room
	granted chan struct{}
	evicted chan struct{}
	listed  *list.Element // in idle or queue
}

func (r *room) newSeat() *seat {
	return &seat{room: r, granted: make(chan struct{}), evicted: make(chan struct{})}
}

// ask returns a seat that may not have been granted yet. Either way it must be left.
func (r *room) ask() *seat {
	s := r.newSeat()
	r.change(func() { s.listed = r.queue.PushBack(s) })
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
		}
		if closed(s.evicted) {
			s.room.leaving--
		}
	})
}

func (s *seat) unlist() {
	if s.listed != nil {
		s.room.idle.Remove(s.listed) // each removes only its own element
		s.room.queue.Remove(s.listed)
		s.listed = nil
	}
}

// change applies a change, then grants the seats that are free and frees those that are needed.
func (r *room) change(apply func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	apply()
	for r.seated < r.limit && r.queue.Len() > 0 {
		close(pop(&r.queue).granted)
		r.seated++
	}
	for r.seated-r.leaving+r.queue.Len() > r.limit && r.idle.Len() > 0 {
		close(pop(&r.idle).evicted)
		r.leaving++
	}
}

func pop(l *list.List) *seat {
	s, _ := l.Remove(l.Front()).(*seat)
	s.listed = nil
	return s
}

func (r *room) free() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.limit - r.seated - r.queue.Len()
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
