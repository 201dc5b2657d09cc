package queue

import (
	"strconv"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestPurgeMarkCoversWhatWasPurgedAndNoNewWork(t *testing.T) {
	t.Parallel()
	at := func(d time.Duration) wire.Instant { return wire.InstantOf(time.Unix(1e9, 0).Add(d)) }
	a, b, fresh := SlotOfID("a"), SlotOfID("b"), SlotOfID("fresh")
	many := map[Slot]bool{}
	for i := range maxListed + 1 {
		many[SlotOfID(strconv.Itoa(i))] = true
	}
	first := PurgeMark{}.next(0, at(0), map[Slot]bool{a: true})
	soon, later := first.next(at(0), at(time.Second), map[Slot]bool{b: true}), first.next(at(0), at(2*listAge), map[Slot]bool{b: true})
	for name, c := range map[string]struct {
		mark   PurgeMark
		issued time.Duration
		slot   Slot
		want   bool
	}{
		"no purge":                     {PurgeMark{}, 0, a, false},
		"a replay":                     {first, -time.Second, a, true},
		"its id, used again":           {first, 0, a, false},
		"new work from a slow clock":   {first, -20 * time.Second, fresh, false},
		"a replay after two purges":    {soon, -time.Second, a, true},
		"new work after two purges":    {soon, -20 * time.Second, fresh, false},
		"a replay from an old list":    {later, -time.Second, a, true},
		"new work after an old list":   {later, listAge, fresh, false},
		"a mark with no list":          {PurgeMark{Before: at(0)}, -time.Second, fresh, true},
		"too many to list":             {PurgeMark{}.next(0, at(0), many), -time.Second, fresh, true},
		"a purge that left no mark":    {first.next(at(time.Minute), at(2*time.Minute), nil), time.Second, fresh, true},
		"a purge that was begun again": {first.next(at(0), at(0), nil), -time.Second, a, true},
	} {
		if got := c.mark.Covers(at(c.issued), c.slot); got != c.want {
			t.Errorf("%s: covered is %v, want %v", name, got, c.want)
		}
	}
}
