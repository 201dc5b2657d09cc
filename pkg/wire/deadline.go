package wire

import "time"

// An envelope has no field that says whether its deadline was asked for. The default is
// told by its length: DefaultStartDeadline and a whole number of hours, to the microsecond.

// HasDefaultDeadline reports whether the sender left the start deadline to the fleet.
func (e *Envelope) HasDefaultDeadline() bool {
	return isDefaultWait(e.Deadline.Time().Sub(e.Issued.Time()))
}

func isDefaultWait(wait time.Duration) bool {
	return wait >= DefaultStartDeadline && wait <= MaxStartDeadline && (wait-DefaultStartDeadline)%time.Hour == 0
}

// DefaultWait is the default start deadline of a request that follows so many others of its sender's.
func DefaultWait(ahead int) time.Duration {
	const mostHours = int((MaxStartDeadline - DefaultStartDeadline) / time.Hour)
	return DefaultStartDeadline + time.Duration(min(max(ahead, 0), mostHours))*time.Hour
}

// ChosenWait is a start deadline that was asked for, shortened by a microsecond if it would pass for the default.
func ChosenWait(wait time.Duration) time.Duration {
	if wait >= DefaultStartDeadline {
		wait = wait.Truncate(time.Microsecond)
	}
	if isDefaultWait(wait) {
		return wait - time.Microsecond
	}
	return wait
}
