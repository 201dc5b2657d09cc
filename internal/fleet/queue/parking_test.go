package queue

import (
	"fmt"
	"testing"
	"time"
)

func TestPendingAcks_AFewCirculateUntilAllAreSettled(t *testing.T) {
	t.Parallel()
	const entries = 100
	p := newPendingAcks()
	for round, want := range []int{0, entries - maxCirculating, entries - maxCirculating} {
		parked := 0
		for seq := range uint64(entries) {
			if p.add(seq, fmt.Sprint(seq), true) {
				parked++
			}
		}
		if parked != want {
			t.Fatalf("round %d parked %d, want %d", round, parked, want)
		}
	}
	for left := entries - 1; left >= 0; left-- {
		if ack, _ := p.remove(uint64(left)); ack != fmt.Sprint(left) || len(p.circulating) != min(left, maxCirculating) {
			t.Fatalf("entry %d gave the acknowledgement %q, and left %d circulating", left, ack, len(p.circulating))
		}
	}
}

func TestOwnerless_KeepsTheSameFewUntilTheyStayAway(t *testing.T) {
	t.Parallel()
	var o ownerless
	now := time.Now()
	for range 10 {
		now = now.Add(2 * time.Second)
		for seq := range uint64(3 * maxCirculating) {
			if got := o.circulates(Place{}, seq, now); got != (seq < maxCirculating) {
				t.Fatalf("entry %d circulates: %v", seq, got)
			}
		}
	}
	if !o.circulates(Place{Agent: "other"}, 99, now.Add(2*ackWait)) || !o.circulates(Place{}, 99, now.Add(4*ackWait)) {
		t.Error("another session's entry must circulate, and so must one whose forerunners have gone")
	}
}
