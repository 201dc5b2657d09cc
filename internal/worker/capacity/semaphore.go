package capacity

import (
	"sync"

	"github.com/sandyard-project/sandyard/internal/worker/event"
)

// A Semaphore has a number of permits, and those who wait for one are served fairly.
type Semaphore struct {
	// demand, if set, is notified when a request has to wait, and when the number in use changes by other means.
	demand chan<- struct{}

	mu           sync.Mutex
	limit, inUse int
	// shrinking lowers the limit as each permit is released, so that it is not passed on.
	shrinking bool
	waiting   fairQueue[*Permit]
}

// NewSemaphore returns one with limit permits.
func NewSemaphore(limit int) *Semaphore { return &Semaphore{limit: limit} }

// A Permit is one holder's part of a Semaphore. Granted or not, it must be released once.
type Permit struct {
	semaphore *Semaphore
	party     Party
	granted   chan struct{}
}

// Request returns a permit that may not have been granted yet.
func (s *Semaphore) Request(party Party) *Permit {
	p := &Permit{semaphore: s, party: party, granted: make(chan struct{})}
	s.change(func() { s.waiting.push(party, p) })
	if !event.Closed(p.granted) {
		event.Notify(s.demand)
	}
	return p
}

// forceAcquire counts a job that is running already, even above the limit.
func (s *Semaphore) forceAcquire() *Permit {
	p := &Permit{semaphore: s, granted: make(chan struct{})}
	close(p.granted)
	s.change(func() { s.inUse++ })
	event.Notify(s.demand)
	return p
}

// change applies a change, then grants the permits that are free.
func (s *Semaphore) change(apply func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	apply()
	for s.inUse < s.limit && s.waiting.size > 0 {
		close(s.waiting.pop().granted)
		s.inUse++
	}
}

// Granted is closed once the holder may go on.
func (p *Permit) Granted() <-chan struct{} { return p.granted }

// Release does nothing to a nil permit.
func (p *Permit) Release() {
	if p == nil {
		return
	}
	s := p.semaphore
	s.change(func() {
		if !event.Closed(p.granted) {
			s.waiting.remove(p.party, p)
			return
		}
		s.inUse--
		if s.shrinking {
			s.limit = min(s.limit, s.inUse)
			event.Notify(s.demand)
		}
	})
}
