package capacity

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/event"
)

// stuckAfter is how long sessions wait for a slot before a busy one must give way between two jobs.
const stuckAfter = 5 * time.Second

// A SandboxLimiter keeps the sandboxes that are awake within worker.max_sandboxes and worker.memory_mb.
// When it is full, sessions wait their fair turn, and the longest idle is told to stop.
type SandboxLimiter struct {
	limit int

	mu       sync.Mutex
	awake    int
	evicting int              // slots that have been told to stop
	idle     list.List        // of *Slot, the longest idle first
	waiting  fairQueue[*Slot] // not yet granted
	moved    time.Time        // when waiting last did, or was empty
	emptied  chan struct{}    // closed when awake falls to zero

	// budget is in bytes. memory has what each sandbox used of it at the last reading, by its name, and used their sum.
	budget, used int64
	memory       map[string]int64
	// freeing is what the evicted slots will give back.
	freeing int64
	// Each slot that was granted since the reading adds the mean to expected, so that those which waited do not all wake at once.
	mean, expected int64
}

// NewSandboxLimiter returns one with limit slots.
func NewSandboxLimiter(limit int) *SandboxLimiter { return &SandboxLimiter{limit: limit} }

// A Slot lets one sandbox be awake. Granted or not, it must be released once.
type Slot struct {
	limiter          *SandboxLimiter
	party            Party
	granted, evicted chan struct{}
	idle             *list.Element
	name             string
	freeing          int64 // its part of the limiter's
}

func (l *SandboxLimiter) newSlot(party Party, name string) *Slot {
	return &Slot{limiter: l, party: party, name: name, granted: make(chan struct{}), evicted: make(chan struct{})}
}

// Request returns a slot that may not have been granted yet. SetMemory knows its sandbox by the name.
func (l *SandboxLimiter) Request(party Party, name string) *Slot {
	s := l.newSlot(party, name)
	l.change(func() {
		if l.waiting.size == 0 {
			l.moved = time.Now()
		}
		l.waiting.push(party, s)
	})
	return s
}

// ForceAcquire counts a sandbox that is awake already, even above the limit.
func (l *SandboxLimiter) ForceAcquire(name string) *Slot {
	s := l.newSlot(Party{}, name)
	close(s.granted)
	l.change(func() { l.awake++ })
	return s
}

// SetMemory takes over a reading of the bytes that each sandbox uses. One that is absent counts for nothing.
func (l *SandboxLimiter) SetMemory(budget int64, byName map[string]int64) {
	l.change(func() {
		l.budget, l.memory, l.used, l.expected = budget, byName, 0, 0
		for _, bytes := range byName {
			l.used += bytes
		}
		l.mean = l.used / int64(max(len(byName), 1))
	})
}

func (l *SandboxLimiter) hasMemory() bool { return l.awake == 0 || l.used+l.expected <= l.budget }

func (l *SandboxLimiter) evict(s *Slot) {
	s.unlist()
	close(s.evicted)
	s.freeing = l.memory[s.name]
	l.evicting, l.freeing = l.evicting+1, l.freeing+s.freeing
}

// change applies a change, then grants the slots that are free and evicts those that are needed.
func (l *SandboxLimiter) change(apply func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	apply()
	for l.awake < l.limit && l.waiting.size > 0 && l.hasMemory() {
		close(l.waiting.pop().granted)
		l.awake, l.moved, l.expected = l.awake+1, time.Now(), l.expected+l.mean
	}
	for l.awake-l.evicting+l.waiting.size > l.limit && l.idle.Len() > 0 {
		s, _ := l.idle.Front().Value.(*Slot)
		l.evict(s)
	}
	for next := l.idle.Front(); next != nil && l.used-l.freeing > l.budget; {
		s, _ := next.Value.(*Slot)
		next = next.Next()
		if l.memory[s.name] > 0 {
			l.evict(s)
		}
	}
	if l.awake == 0 && l.emptied != nil {
		close(l.emptied)
		l.emptied = nil
	}
}

// Stuck reports whether sessions have waited so long that a busy one must give way between two jobs.
func (l *SandboxLimiter) Stuck() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.waiting.size > l.evicting && time.Since(l.moved) > stuckAfter
}

// Load says how many slots are free and taken, and whether a newcomer would have to wait for a busy one.
func (l *SandboxLimiter) Load() (free, awake int, full bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	free = l.limit - l.awake - l.waiting.size
	return free, l.awake, free+l.idle.Len()+l.evicting <= 0 || !l.hasMemory()
}

// AwaitEmpty returns once no sandbox is awake.
func (l *SandboxLimiter) AwaitEmpty(ctx context.Context) error {
	var emptied chan struct{}
	l.change(func() {
		if l.emptied == nil {
			l.emptied = make(chan struct{})
		}
		emptied = l.emptied
	})
	return event.Await(ctx, emptied, nil)
}

// Granted is closed once the sandbox may be awake.
func (s *Slot) Granted() <-chan struct{} { return s.granted }

// Evicted is closed if another session needs a slot that was offered. A nil slot is never evicted.
func (s *Slot) Evicted() <-chan struct{} {
	if s == nil {
		return nil
	}
	return s.evicted
}

// Offer marks the slot idle.
func (s *Slot) Offer() {
	s.limiter.change(func() {
		if s.idle == nil && !event.Closed(s.evicted) {
			s.idle = s.limiter.idle.PushBack(s)
		}
	})
}

// Keep takes back an offer, and reports false if the slot has been evicted.
func (s *Slot) Keep() bool {
	s.limiter.change(s.unlist)
	return !event.Closed(s.evicted)
}

// Release gives the slot up, or stops waiting for it.
func (s *Slot) Release() {
	l := s.limiter
	l.change(func() {
		s.unlist()
		if event.Closed(s.granted) {
			l.awake, l.used = l.awake-1, l.used-l.memory[s.name]
			delete(l.memory, s.name)
		} else {
			l.waiting.remove(s.party, s)
		}
		if event.Closed(s.evicted) {
			l.evicting, l.freeing = l.evicting-1, l.freeing-s.freeing
		}
	})
}

func (s *Slot) unlist() {
	if s.idle != nil {
		s.limiter.idle.Remove(s.idle)
		s.idle = nil
	}
}
