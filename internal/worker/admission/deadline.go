package admission

import (
	"cmp"
	"fmt"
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
	// Late is how long after its issue time the fleet got the request.
	Late time.Duration
}

// notableSkew is more than a request spends on its way, unless the fleet is in trouble.
const notableSkew = 5 * time.Second

func deadlineOf(e *wire.Envelope, accepted time.Time) Deadline {
	signed := e.Deadline.Time()
	return Deadline{
		Issued: e.Issued.Time(), Signed: signed, Movable: e.HasDefaultDeadline() && !accepted.IsZero() && accepted.Before(signed),
		Late: cmp.Or(accepted, time.Now()).Sub(e.Issued.Time()),
	}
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
	refusal := wire.AsError((&wire.Envelope{Issued: wire.InstantOf(d.Issued), Deadline: wire.InstantOf(at)}).CheckTime(now), wire.CodeExpired)
	if refusal != nil && refusal.Code == wire.CodeExpired && d.Late > notableSkew {
		refusal.Message += fmt.Sprintf(". Unless it was held up on its way, its sender's clock is %v behind the fleet's: set the clocks", d.Late.Round(time.Second))
	}
	return refusal
}
