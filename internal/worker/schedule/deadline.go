package schedule

import (
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// BusyEvery is how often a deadline moves while its request waits behind its session's own work.
const BusyEvery = time.Minute

// A Deadline follows the time by which a waiting request must start. See admission.Deadline for the rule.
type Deadline struct {
	rule admission.Deadline

	mu     sync.Mutex
	at     time.Time
	behind bool // its session's work, so that it moves
	// Of claimed and missed, only the first to happen is set.
	claimed, missed bool
	// dropped says that an earlier request missed its own.
	dropped bool
	timer   *time.Timer
}

// resume counts from when the session was last busy, and refuses a request that has expired all the same.
func (d *Deadline) resume(busy, now time.Time) *wire.Error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.at = d.rule.CountedFrom(busy)
	return d.rule.Check(d.at, now)
}

// Check refuses a request that is about to start.
func (d *Deadline) Check(now time.Time) *wire.Error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.dropped {
		return errEarlierExpired
	}
	d.missed = d.missed || !d.claimed && !now.Before(d.at)
	return d.rule.Check(d.at, now)
}

// watch calls moved each time that the deadline moves, and expired when it comes. Neither may block.
func (d *Deadline) watch(behind bool, moved func(), expired func(*wire.Error)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.behind = behind && d.rule.Movable
	first := d.at
	if d.behind {
		first = d.rule.Issued.Add(BusyEvery)
	}
	d.timer = time.AfterFunc(time.Until(first), func() {
		hasMoved, refusal := d.tick(time.Now())
		if refusal != nil {
			expired(refusal)
		} else if hasMoved {
			moved()
		}
	})
}

func (d *Deadline) tick(now time.Time) (moved bool, refusal *wire.Error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.claimed || d.timer == nil {
		return false, nil
	}
	if d.behind {
		d.at = d.rule.CountedFrom(now)
	}
	if !now.Before(d.at) {
		d.missed = true
		return false, d.rule.Check(d.at, now)
	}
	d.timer.Reset(min(d.at.Sub(now), BusyEvery))
	return d.behind, nil
}

func (d *Deadline) unwatch() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
}

// BeginTurn fixes the deadline: what the request waits for from here on is not its session.
func (d *Deadline) BeginTurn(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.behind {
		d.at, d.behind = d.rule.CountedFrom(now), false
	}
}

// Suspend lets a default deadline move again, until the next BeginTurn: the request waits for its session's own image.
func (d *Deadline) Suspend() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.behind = d.rule.Movable
}

// Claim says that the request has started in time, unless it has expired already.
func (d *Deadline) Claim() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.claimed = !d.missed
}

// Claimed reports whether the request has started in time.
func (d *Deadline) Claimed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.claimed
}

func (d *Deadline) drop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dropped = true
}

// missedDefault reports whether the request expired by a deadline that nobody chose.
func (d *Deadline) missedDefault() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.missed && d.rule.Movable
}
