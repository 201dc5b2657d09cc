package admission

import (
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Deadline is the time by which a request must start. One that the sender chose is fixed. The default is
// counted from the last time at which a worker saw the request wait behind its own session's work.
// It never passes wire.MaxStartDeadline, which the life of the log and of results rests on.
type Deadline struct {
	Issued, Signed time.Time
	// Movable says that it is the default, and that the request was accepted before it.
	Movable bool
}

func deadlineOf(e *wire.Envelope, accepted time.Time) Deadline {
	signed := e.Deadline.Time()
	return Deadline{Issued: e.Issued.Time(), Signed: signed, Movable: e.HasDefaultDeadline() && !accepted.IsZero() && accepted.Before(signed)}
}

// CountedFrom returns the deadline of a request that was last behind its session's work at some time.
func (d Deadline) CountedFrom(busy time.Time) time.Time {
	moved, latest := busy.Add(d.Signed.Sub(d.Issued)), d.Issued.Add(wire.MaxStartDeadline)
	switch {
	case !d.Movable, moved.Before(d.Signed):
		return d.Signed
	case moved.After(latest):
		return latest
	}
	return moved
}

// Check refuses a request that may not start now, given where its deadline has moved to.
func (d Deadline) Check(at, now time.Time) *wire.Error {
	return wire.AsError((&wire.Envelope{Issued: wire.InstantOf(d.Issued), Deadline: wire.InstantOf(at)}).CheckTime(now), wire.CodeExpired)
}
