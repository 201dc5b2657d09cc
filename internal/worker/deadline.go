package worker

import (
	"context"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// busyEvery is how often a session's record is told that requests still wait behind the session's own work.
const busyEvery = time.Minute

// A startDeadline is the time by which a request must start. One that the sender chose is fixed. The
// default is counted from the last time at which a worker saw the request wait behind its own session's work.
// It never passes wire.MaxStartDeadline, which the life of the log and of results rests on.
type startDeadline struct {
	issued, signed time.Time
	// movable says that it is the default, and that the request was accepted before it.
	movable bool

	mu     sync.Mutex
	at     time.Time
	behind bool // its session's work
	// Of claimed and missed, only the first to happen is set.
	claimed, missed bool
	// dropped says that an earlier request missed its own.
	dropped bool
	timer   *time.Timer
}

func newStartDeadline(e *wire.Envelope, accepted time.Time) *startDeadline {
	d := &startDeadline{issued: e.Issued.Time(), signed: e.Deadline.Time(), at: e.Deadline.Time()}
	d.movable = e.HasDefaultDeadline() && !accepted.IsZero() && accepted.Before(d.signed)
	return d
}

// countedFrom returns the deadline of a request that was last behind its session's work at some time.
func (d *startDeadline) countedFrom(busy time.Time) time.Time {
	moved, latest := busy.Add(d.signed.Sub(d.issued)), d.issued.Add(wire.MaxStartDeadline)
	switch {
	case !d.movable, moved.Before(d.signed):
		return d.signed
	case moved.After(latest):
		return latest
	}
	return moved
}

func (d *startDeadline) checkAgainst(deadline, now time.Time) error {
	return (&wire.Envelope{Issued: wire.InstantOf(d.issued), Deadline: wire.InstantOf(deadline)}).CheckTime(now)
}

// checkBounds refuses a request that may not start now, whatever its session has been doing.
func (d *startDeadline) checkBounds(now time.Time) error {
	return d.checkAgainst(d.countedFrom(now), now)
}

// resume takes in what the session's record says, and refuses a request that has expired all the same.
func (d *startDeadline) resume(record queue.Record, now time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.at = d.countedFrom(record.Busy.Time())
	return d.checkAgainst(d.at, now)
}

// check refuses a request that is about to start.
func (d *startDeadline) check(now time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.dropped {
		return errEarlierExpired
	}
	d.missed = d.missed || !d.claimed && !now.Before(d.at)
	return d.checkAgainst(d.at, now)
}

// watch calls waiting now and then while the deadline is being moved, and expire when it comes. Neither may block.
func (d *startDeadline) watch(behind bool, waiting func(), expire func(*wire.Error)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.behind = behind && d.movable
	first := d.at
	if d.behind {
		first = d.issued.Add(busyEvery)
	}
	d.timer = time.AfterFunc(time.Until(first), func() {
		moved, err := d.tick(time.Now())
		if err != nil {
			expire(wire.AsError(err, wire.CodeExpired))
		} else if moved {
			waiting()
		}
	})
}

func (d *startDeadline) tick(now time.Time) (moved bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.claimed || d.timer == nil {
		return false, nil
	}
	if d.behind {
		d.at = d.countedFrom(now)
	}
	if !now.Before(d.at) {
		d.missed = true
		return false, d.checkAgainst(d.at, now)
	}
	d.timer.Reset(min(d.at.Sub(now), busyEvery))
	return d.behind, nil
}

func (d *startDeadline) unwatch() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
}

// beginTurn fixes the deadline: what the request waits for from here on is not its session.
func (d *startDeadline) beginTurn(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.behind {
		d.at, d.behind = d.countedFrom(now), false
	}
}

func (d *startDeadline) claim() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.claimed = !d.missed
}

func (d *startDeadline) drop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dropped = true
}

// missedDefault reports whether the request expired by a deadline that nobody chose.
func (d *startDeadline) missedDefault() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.missed && d.movable
}

// noteBusy lets a dispatcher, or the next owner, count default deadlines as this one does.
func (s *session) noteBusy() {
	if time.Since(s.owned.Record().Busy.Time()) < busyEvery/2 || s.notingBusy.Swap(true) {
		return
	}
	s.spawn(func(ctx context.Context) error {
		defer s.notingBusy.Store(false)
		s.desk.Lock()
		defer s.desk.Unlock()
		record := s.owned.Record()
		record.Busy = wire.InstantOf(time.Now())
		return s.owned.Save(ctx, record)
	})
}
