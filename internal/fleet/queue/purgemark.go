package queue

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// A mark lists at most maxListed slots, each by its first listedBytes.
	maxListed, listedBytes = 4096, 8
	// listAge is how long after a purge the next one still carries its list over.
	listAge = time.Hour
)

// purgeSlot is where the mark is kept; no id has it.
var purgeSlot Slot

// A PurgeMark says which requests have lost their results to a purge, and so must not run again.
// Times alone would also catch new work from an agent whose clock is behind the purger's.
type PurgeMark struct {
	// Before is the issue time of the purge. No later request is covered.
	Before wire.Instant `msgpack:"before"`
	// Since, if set, says that of the requests issued from then on only those in Slots are covered.
	Since wire.Instant `msgpack:"since,omitempty"`
	Slots []byte       `msgpack:"slots,omitempty"`
}

// markOf reads what purgeSlot holds.
func markOf(data []byte) (mark PurgeMark, err error) {
	if len(data) > 0 {
		err = wire.Unmarshal(data, &mark)
	}
	return mark, err
}

// Covers reports whether a request's result may have been purged from its slot.
func (m PurgeMark) Covers(issued wire.Instant, slot Slot) bool {
	if issued >= m.Before || m.Since == 0 || issued < m.Since {
		return issued < m.Before
	}
	for listed := range slices.Chunk(m.Slots, listedBytes) {
		if bytes.Equal(listed, slot[:listedBytes]) {
			return true
		}
	}
	return false
}

// next returns the mark of a purge of some slots. earlier is the time of the last purge that began, which may have left no mark.
func (m PurgeMark) next(earlier, before wire.Instant, slots map[Slot]bool) PurgeMark {
	next := PurgeMark{Before: before, Since: max(earlier, 1)}
	if m.Before == earlier && m.Since != 0 && before.Time().Sub(earlier.Time()) < listAge && len(m.Slots)/listedBytes+len(slots) <= maxListed {
		next.Since, next.Slots = m.Since, slices.Clone(m.Slots)
	}
	if len(slots) > maxListed {
		return PurgeMark{Before: before}
	}
	for slot := range slots {
		next.Slots = append(next.Slots, slot[:listedBytes]...)
	}
	return next
}

// Purged reports whether a request may have had a result that was purged. Only one that was issued before a purge costs a read.
func (s *Session) Purged(ctx context.Context, issued wire.Instant, slot Slot) (bool, error) {
	before := s.Record().PurgedBefore
	if issued >= before {
		return false, nil
	}
	state, err := s.node.Slots.State(ctx, s.Place, purgeSlot)
	mark, unreadable := markOf(state.Result)
	return unreadable != nil || mark.Before != before || mark.Covers(issued, slot), err
}
