package wire

import (
	"cmp"
	"time"
)

// Limits of a keep.
const (
	maxTermsBytes = 32 << 10
	maxLifetime   = 366 * 24 * time.Hour
)

// Terms are fixed by the keep that makes a sandbox, and stay in its session's record.
type Terms struct {
	// Labels are the agent's own notes. Workers only store them.
	Labels map[string]string `msgpack:"labels,omitempty"`
	// PauseAtEnd keeps the files when the lifetime ends.
	PauseAtEnd bool `msgpack:"pause_at_end,omitempty"`
	// Narrowed confines the sandbox to those of Hosts that its profile allows too, which may be none.
	Narrowed bool     `msgpack:"narrowed,omitempty"`
	Hosts    []string `msgpack:"hosts,omitempty"`
}

// size counts the bytes of their text, and a little for each entry.
func (t *Terms) size() (size int) {
	const overhead = 8
	for name, value := range t.Labels {
		size += len(name) + len(value) + overhead
	}
	for _, host := range t.Hosts {
		size += len(host) + overhead
	}
	return size
}

// A Tenure says how long a sandbox is kept, and on what terms.
type Tenure struct {
	Terms Terms   `msgpack:"terms"`
	Ends  Instant `msgpack:"ends"`
	// Suspended says that it was ended early, by a pause.
	Suspended bool `msgpack:"suspended,omitempty"`
}

// Lapsed reports whether the lifetime has ended. A nil Tenure has no end.
func (t *Tenure) Lapsed(now time.Time) bool { return t != nil && !now.Before(t.Ends.Time()) }

// Paused reports whether the sandbox keeps its files, and runs nothing until it gets a new lifetime.
func (t *Tenure) Paused(now time.Time) bool {
	return t != nil && (t.Suspended || t.Terms.PauseAtEnd && t.Lapsed(now))
}

// Over reports whether the sandbox is to be destroyed.
func (t *Tenure) Over(now time.Time) bool { return t.Lapsed(now) && !t.Paused(now) }

func validateKeep(r *ExecutionRequest) error {
	t := cmp.Or(r.Terms, &Terms{})
	switch {
	case r.Pause && (r.Lifetime != 0 || r.Extend || r.Terms != nil):
		return invalid("a pause takes no lifetime and no terms")
	case !r.Pause && (r.Lifetime <= 0 || r.Lifetime > MillisOf(maxLifetime)):
		return invalid("a lifetime must be above zero, and at most %d days", maxLifetime/(24*time.Hour))
	case len(t.Hosts) > 0 && !t.Narrowed:
		return invalid("hosts need narrowed")
	case t.size() > maxTermsBytes:
		return tooLarge("the text of the labels and hosts", t.size(), maxTermsBytes)
	}
	return nil
}
