package queue

import (
	"fmt"
	"strings"
	"testing"
)

func places(n, scarcity int) func(*member) {
	return func(m *member) { m.lease.Places, m.lease.Scarcity = n, scarcity }
}

func diskFull(m *member) { m.lease.FullDisk = "/state" }

func TestPlanFor_WeighsJobsMemoryAndDisk(t *testing.T) {
	t.Parallel()
	w := workerOf
	for name, workers := range map[string][]*member{
		"free places before room":     {w("a", room(200), places(3, 0)), w("b", places(4, 0))},
		"scarcity discounts places":   {w("a", places(30, 8)), w("b", places(10, 0))},
		"the shortest queue":          {w("a", full, places(-5, 0)), w("b", full, places(-2, 9))},
		"a full disk after the queue": {w("a", diskFull, places(32, 0), protocol(6)), w("b", full)},
	} {
		if got := strings.Join(planFor(Record{}, false, demand{profile: "p"}, workers).nodes, " "); got != "b a" {
			t.Errorf("%s: got %q, want b first", name, got)
		}
	}
}

func TestPlanFor_AsksOnlyAFewOfTheFull(t *testing.T) {
	t.Parallel()
	workers := []*member{workerOf("free")}
	for i := range 100 {
		workers = append(workers, workerOf(fmt.Sprint(i), full))
	}
	if got := planFor(Record{}, false, demand{profile: "p"}, workers).nodes; len(got) != 1+maxLongShots || got[0] != "free" {
		t.Errorf("got %q, want the free one and %d others", got, maxLongShots)
	}
}
