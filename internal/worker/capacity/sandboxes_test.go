package capacity

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/event"
)

func TestSandboxLimiter_EvictsTheLongestIdleAndOnlyAsManyAsNeeded(t *testing.T) {
	t.Parallel()
	r := NewSandboxLimiter(3)
	busy, older, newer := r.Request(Party{}, ""), r.Request(Party{}, ""), r.Request(Party{}, "")
	older.Offer()
	newer.Offer()

	waiting := r.Request(Party{}, "")
	if event.Closed(waiting.granted) || !event.Closed(older.evicted) || event.Closed(newer.evicted) || event.Closed(busy.evicted) {
		t.Fatal("a full limiter must evict its longest idle slot, and no other, before it grants one")
	}
	if older.Keep() || !newer.Keep() {
		t.Fatal("keep must fail for the evicted slot alone")
	}
	older.Release()
	if !event.Closed(waiting.granted) || free(r) != 0 {
		t.Fatalf("after the eviction: granted %v with %d free, want granted with 0", event.Closed(waiting.granted), free(r))
	}
}

func TestSandboxLimiter_GrantsInOrderAndSkipsThoseWhoGaveUp(t *testing.T) {
	t.Parallel()
	r := NewSandboxLimiter(1)
	holder, impatient, first, second := r.Request(Party{}, ""), r.Request(Party{}, ""), r.Request(Party{}, ""), r.Request(Party{}, "")
	impatient.Release()
	holder.Offer()
	if !event.Closed(holder.evicted) {
		t.Fatal("a slot that falls idle while others wait must be evicted at once")
	}
	holder.Release()
	if !event.Closed(first.granted) || event.Closed(second.granted) {
		t.Fatalf("granted first %v and second %v, want only the first", event.Closed(first.granted), event.Closed(second.granted))
	}
	first.Release()
	second.Release()
	if got := free(r); got != 1 {
		t.Errorf("an empty limiter has %d free, want 1", got)
	}
}

func free(l *SandboxLimiter) int {
	free, _, _ := l.Load()
	return free
}

func TestSandboxLimiter_AwaitEmptyReturnsWithTheLastSlot(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		l := NewSandboxLimiter(1)
		first, second := l.Request(Party{}, ""), l.ForceAcquire("")
		time.AfterFunc(time.Second, first.Release)
		time.AfterFunc(time.Minute, second.Release)
		began := time.Now()
		if err := l.AwaitEmpty(t.Context()); err != nil || time.Since(began) != time.Minute {
			t.Errorf("it returned %v after %v, want nil after a minute", err, time.Since(began))
		}
	})
}
