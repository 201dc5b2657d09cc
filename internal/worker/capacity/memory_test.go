package capacity

import (
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/event"
)

func TestSandboxLimiter_OverItsMemoryStopsOnlyTheIdleThatHelp(t *testing.T) {
	t.Parallel()
	l := NewSandboxLimiter(10)
	remote, older, newer, busy := l.Request(Party{}, "remote"), l.Request(Party{}, "older"), l.Request(Party{}, "newer"), l.Request(Party{}, "busy")
	for _, s := range []*Slot{remote, older, newer} {
		s.Offer()
	}
	l.SetMemory(100, map[string]int64{"older": 30, "newer": 30, "busy": 60})
	for s, want := range map[*Slot]bool{remote: false, older: true, newer: false, busy: false} {
		if got := event.Closed(s.evicted); got != want {
			t.Errorf("%s is evicted: %v, want %v", s.name, got, want)
		}
	}

	first, second := l.Request(Party{}, "first"), l.Request(Party{}, "second")
	if _, _, full := l.Load(); !full || event.Closed(first.granted) {
		t.Fatal("over its memory, a limiter must be full and grant nothing")
	}
	older.Release()
	if !event.Closed(first.granted) || event.Closed(second.granted) {
		t.Fatal("with room for less than one more of the mean size, it must grant one")
	}
	l.SetMemory(100, map[string]int64{"newer": 30, "busy": 60, "first": 1})
	if !event.Closed(second.granted) || event.Closed(newer.evicted) {
		t.Error("a reading within the budget must grant the next, and evict nothing")
	}
}
