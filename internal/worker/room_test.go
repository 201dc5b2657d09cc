package worker

import "testing"

func TestRoom_EvictsTheLongestIdleAndOnlyAsManyAsNeeded(t *testing.T) {
	t.Parallel()
	r := &room{limit: 3}
	busy, older, newer := r.ask(party{}), r.ask(party{}), r.ask(party{})
	older.offer()
	newer.offer()

	waiting := r.ask(party{})
	if closed(waiting.granted) || !closed(older.evicted) || closed(newer.evicted) || closed(busy.evicted) {
		t.Fatal("a full room must evict its longest idle seat, and no other, before it grants one")
	}
	if older.keep() || !newer.keep() {
		t.Fatal("keep must fail for the evicted seat alone")
	}
	older.leave()
	if !closed(waiting.granted) || r.free() != 0 {
		t.Fatalf("after the eviction: granted %v with %d free, want granted with 0", closed(waiting.granted), r.free())
	}
}

func TestRoom_GrantsInOrderAndSkipsThoseWhoGaveUp(t *testing.T) {
	t.Parallel()
	r := &room{limit: 1}
	holder, impatient, first, second := r.ask(party{}), r.ask(party{}), r.ask(party{}), r.ask(party{})
	impatient.leave()
	if !closed(holder.offer()) {
		t.Fatal("a seat that falls idle while others wait must be evicted at once")
	}
	holder.leave()
	if !closed(first.granted) || closed(second.granted) {
		t.Fatalf("granted first %v and second %v, want only the first", closed(first.granted), closed(second.granted))
	}
	first.leave()
	second.leave()
	if got := r.free(); got != 1 {
		t.Errorf("an empty room has %d free, want 1", got)
	}
}
