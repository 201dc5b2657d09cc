package queue

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Purge is a destroy that also erases what its session has stored.
type Purge struct {
	// Seq is the destroy's entry.
	Seq uint64
	// Earlier is the record's PurgedBefore, as the destroy found it.
	Earlier wire.Instant
	// Spares reports whether a slot is the destroy's own or that of a later entry, which can be answered out of turn.
	Spares func(Slot) bool
}

// HasStored reports whether a purge would find anything but the traces of earlier destroys.
func (s *Session) HasStored(ctx context.Context, p Purge) (found bool, err error) {
	conn, tenant, destroys := s.node.conn, s.Place.Tenant, map[Slot]bool{purgeSlot: true}
	err = conn.store.each(ctx, streamRequests(tenant), s.Place.subject(prefixRequest), 0, func(m stored) bool {
		if m.Seq >= p.Seq {
			return false
		}
		slot, isDestroy := destroySlot(m.Data)
		destroys[slot], found = true, !isDestroy
		return !found
	})
	if found || err != nil || s.Record().HeldTerms {
		return true, err
	}
	err = conn.store.each(ctx, streamState(tenant), s.Place.subject(prefixState)+".*", 0, func(m stored) bool {
		slot := parseSlot(m.Subject)
		found = !destroys[slot] && !p.Spares(slot)
		return !found
	})
	return found, err
}

func destroySlot(message []byte) (slot Slot, isDestroy bool) {
	e, err := wire.OpenEnvelope(message)
	if err != nil {
		return slot, false
	}
	heading, err := e.Heading()
	return SlotOfID(e.ID), err == nil && heading.Op == wire.OpDestroy
}

// Purge erases the entries that come before a destroy, their results and parts, and the earlier versions of the record, which
// must have been saved with no sandbox and a new PurgedBefore. A *wire.Error is for the sender, who can try again.
func (s *Session) Purge(ctx context.Context, p Purge) error {
	conn, results, record := s.node.conn, streamState(s.Place.Tenant), s.Record()
	doomed, err := s.markPurged(ctx, p)
	if err != nil {
		return fmt.Errorf("mark the session as purged: %w", err)
	}
	// The log goes first: an entry without its result would run again.
	if err := conn.store.eraseBefore(ctx, streamRequests(s.Place.Tenant), s.Place.subject(prefixRequest), p.Seq); err != nil {
		return fmt.Errorf("purge the session's requests: %w", err)
	}
	for _, m := range doomed {
		if err := conn.store.remove(ctx, results, m.seq, m.kind != kindClaim && m.kind != kindPurge); err != nil { // those hold only digests and times
			return fmt.Errorf("purge the session's results: %w", err)
		}
	}
	s.Tenancy.stored.read(ctx)
	if !record.HeldTerms {
		return nil
	}
	if err := conn.store.dropReplacedRecords(ctx); err != nil {
		return err
	}
	return s.Update(ctx, func(r *Record) { r.HeldTerms = false })
}

// A doomedState is a claim, result, part or earlier mark that a purge is to remove.
type doomedState struct {
	seq  uint64
	kind string
}

// markPurged stores the purge's mark, and returns what there is to remove. That comes afterwards, so that no crash loses the list.
func (s *Session) markPurged(ctx context.Context, p Purge) (doomed []doomedState, err error) {
	store, results := s.node.conn.store, streamState(s.Place.Tenant)
	var last stored
	slots := map[Slot]bool{}
	if err := store.each(ctx, results, s.Place.subject(prefixState)+".*", 0, func(m stored) bool {
		slot, kind := parseSlot(m.Subject), m.header().Get(headerKind)
		if p.Spares(slot) {
			return true
		}
		doomed = append(doomed, doomedState{m.Seq, kind})
		if slot == purgeSlot {
			last = m
		} else if kind != kindPart {
			slots[slot] = true
		}
		return true
	}); err != nil {
		return nil, err
	}
	old, _ := markOf(last.Data) // one that cannot be read is not carried over
	mark := old.next(p.Earlier, s.Record().PurgedBefore, slots)
	_, won, err := store.swap(ctx, write{stream: results, subject: s.Place.slotSubject(prefixState, purgeSlot), expect: last.Seq, kind: kindPurge, data: wire.Marshal(mark)})
	if err == nil && !won {
		err = ErrNotOwner
	}
	return doomed, err
}

func purgeBefore(ctx context.Context, stream jetstream.Stream, seq uint64) error {
	if seq <= 1 { // nothing comes before, and the server would take it for no bound
		return nil
	}
	return stream.Purge(ctx, jetstream.WithPurgeSequence(seq))
}
