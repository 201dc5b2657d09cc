package server

import (
	"time"

	"github.com/sandyard-project/sandyard/pkg/process"
)

// Stragglers are a job's processes that still hold its output when its own process has ended.
// Time in which they wait for a reader does not count against these limits.
const (
	// Any straggler gets this long, and may print this much.
	stragglerGrace = 500 * time.Millisecond
	stragglerBytes = 16 << 20
	// Both start afresh whenever a filter, such as the sort of `exec > >(sort)`, is seen at work, up to these in all.
	// One in the foreground has all of that time, and has it afresh while it computes or prints, until the job's timeout.
	filterGrace = 5 * time.Second
	filterBytes = 1 << 30

	stragglerPoll = 50 * time.Millisecond
)

// awaitStragglers returns when nothing holds the pipes any more, or the stragglers have had their time.
// It reports whether they were then still at work on their output.
func (p *pipes) awaitStragglers(job *process.Process, timeout time.Time, cancelled <-chan struct{}) (cut bool) {
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		p.outputs.Wait()
	}()
	poll := time.NewTicker(stragglerPoll)
	defer poll.Stop()

	var waited, lastFiltered, lastWorked time.Duration
	lastPrinted, first := -stragglerGrace, p.copied.Load()
	for seen, filtered := first, first; ; {
		select {
		case <-copied:
			return false
		case <-cancelled:
			return true
		case <-poll.C:
		}
		printed, blocked := p.copied.Load() > seen, p.writing.Load() > 0
		if blocked && !printed {
			continue
		}
		if !blocked {
			waited += stragglerPoll
		}
		if printed {
			seen, lastPrinted = p.copied.Load(), waited
		}
		filters := job.Filters(p.stdin)
		working := filters.Computing || filters.Found && printed
		if working || filters.Unread || filters.Foreground {
			filtered, lastFiltered = seen, waited
		}
		if working && filters.Foreground && time.Now().Before(timeout) {
			lastWorked = waited
		}
		switch {
		case seen > filtered+stragglerBytes, seen > first+filterBytes, waited >= lastWorked+filterGrace:
			return true
		case waited >= lastFiltered+stragglerGrace:
			return waited < lastPrinted+stragglerGrace/2
		}
	}
}
