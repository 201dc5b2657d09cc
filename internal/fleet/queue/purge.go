package queue

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A purgeMark tells agents that the results of requests issued before a time are gone.
type purgeMark struct {
	Before wire.Instant `msgpack:"before"`
}

// purgeSlot is where the mark is kept; no id has it.
var purgeSlot Slot

// A Purge is a destroy that also erases what its session has stored.
type Purge struct {
	// Seq is the destroy's entry.
	Seq uint64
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
	// The log goes first: an entry without its result would run again.
	if err := conn.store.eraseBefore(ctx, streamRequests(s.Place.Tenant), s.Place.subject(prefixRequest), p.Seq); err != nil {
		return fmt.Errorf("purge the session's requests: %w", err)
	}
	var failure error
	err := conn.store.each(ctx, results, s.Place.subject(prefixState)+".*", 0, func(m stored) bool {
		if kind := m.header().Get(headerKind); !p.Spares(parseSlot(m.Subject)) {
			failure = conn.store.remove(ctx, results, m.Seq, kind != kindClaim && kind != kindPurge) // those hold only digests and times
		}
		return failure == nil
	})
	if err := errors.Join(err, failure); err != nil {
		return fmt.Errorf("purge the session's results: %w", err)
	}
	mark := write{stream: results, subject: s.Place.slotSubject(prefixState, purgeSlot), kind: kindPurge, data: wire.Marshal(purgeMark{record.PurgedBefore})}
	_, _, err = conn.store.swap(ctx, mark)
	s.Tenancy.stored.read(ctx)
	if err != nil || !record.HeldTerms {
		return err
	}
	if err := conn.store.dropReplacedRecords(ctx); err != nil {
		return err
	}
	return s.Update(ctx, func(r *Record) { r.HeldTerms = false })
}

func purgeBefore(ctx context.Context, stream jetstream.Stream, seq uint64) error {
	if seq <= 1 { // nothing comes before, and the server would take it for no bound
		return nil
	}
	return stream.Purge(ctx, jetstream.WithPurgeSequence(seq))
}
