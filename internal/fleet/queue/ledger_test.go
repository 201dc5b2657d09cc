package queue

import (
	"maps"
	"slices"
	"testing"
)

func TestLedger_Settle(t *testing.T) {
	t.Parallel()
	type held = map[string]int
	for name, c := range map[string]struct {
		before                 ledger
		quota, running, wanted int
		after                  ledger
		granted                int
		contended              bool
	}{
		"all that is wanted": {before: ledger{Held: held{"b": 1}}, quota: 4, running: 1, wanted: 2, granted: 2, after: ledger{Held: held{"a": 3, "b": 1}}},
		"part, then queues":  {before: ledger{Held: held{"b": 3}}, quota: 4, wanted: 2, granted: 1, after: ledger{Held: held{"a": 1, "b": 3}, Queue: []string{"a"}}},
		"no jumping":         {before: ledger{Held: held{}, Queue: []string{"b"}}, quota: 4, wanted: 1, contended: true, after: ledger{Queue: []string{"b", "a"}}},
		"keeps its turn": {
			before: ledger{Held: held{"c": 1}, Queue: []string{"a", "b"}}, quota: 1, wanted: 1,
			contended: true, after: ledger{Held: held{"c": 1}, Queue: []string{"a", "b"}},
		},
		"to the back after its turn": {
			before: ledger{Held: held{}, Queue: []string{"a", "b"}}, quota: 1, wanted: 2,
			granted: 1, contended: true, after: ledger{Held: held{"a": 1}, Queue: []string{"b", "a"}},
		},
		"gives back":      {before: ledger{Held: held{"a": 3}, Queue: []string{"a"}}, quota: 4},
		"a lowered quota": {before: ledger{Held: held{"a": 3}}, quota: 2, running: 3, contended: true, after: ledger{Held: held{"a": 3}}},
		"no quota":        {before: ledger{Held: held{"a": 3}, Queue: []string{"a"}}, running: 3, wanted: 1},
	} {
		l := c.before
		granted, contended := l.settle("a", c.quota, c.running, c.wanted)
		if granted != c.granted || contended != c.contended || !maps.Equal(l.Held, c.after.Held) || !slices.Equal(l.Queue, c.after.Queue) {
			t.Errorf("%s: got %d, %v and %+v; want %d, %v and %+v", name, granted, contended, l, c.granted, c.contended, c.after)
		}
	}
}
