package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A purgeMark tells agents that the results of requests issued before a time are gone.
type purgeMark struct {
	Before wire.Instant `msgpack:"before"`
}

// purgeSlot is where the mark is kept; no id has it.
var purgeSlot Slot

// Purge removes the entries that come before a destroy, and all that was stored
// before its claim except in the slots to spare: later entries can be answered out of turn.
func (s *Session) Purge(ctx context.Context, destroy State, spare []Slot, issued wire.Instant) error {
	conn := s.node.conn
	// The log goes first: an entry without its result would run again.
	log, err := conn.js.Stream(ctx, streamRequests(s.Place.Tenant))
	if err == nil {
		err = purgeBefore(ctx, log, s.Place.subject(prefixRequest), destroy.Claim.Seq)
	}
	if err == nil {
		err = s.purgeState(ctx, destroy.seq, spare)
	}
	if err != nil {
		return fmt.Errorf("purge the session: %w", err)
	}
	_, _, err = conn.swap(ctx, write{
		stream: streamState(s.Place.Tenant), subject: s.Place.slotSubject(prefixState, purgeSlot),
		kind: kindPurge, data: wire.Marshal(purgeMark{Before: issued}),
	})
	s.Tenancy.stored.read(ctx)
	return err
}

// purgeState removes in one call all up to the first spared message, and the rest one by one.
func (s *Session) purgeState(ctx context.Context, before uint64, spare []Slot) error {
	conn, all := s.node.conn, s.Place.subject(prefixState)+".*"
	first, spared := before, map[string]bool{}
	for _, slot := range spare {
		m, err := conn.last(ctx, streamState(s.Place.Tenant), s.Place.slotSubject(prefixState, slot))
		if err != nil {
			return err
		}
		if m.Seq != 0 {
			first, spared[m.Subject] = min(first, m.Seq), true
		}
	}
	stream, err := conn.js.Stream(ctx, streamState(s.Place.Tenant))
	if err != nil {
		return err
	}
	if err := purgeBefore(ctx, stream, all, first); err != nil {
		return err
	}
	var failure error
	err = conn.each(ctx, streamState(s.Place.Tenant), all, first, func(m stored) bool {
		if m.Seq < before && !spared[m.Subject] {
			failure = stream.DeleteMsg(ctx, m.Seq)
		}
		return m.Seq < before && failure == nil
	})
	return errors.Join(err, failure)
}

func purgeBefore(ctx context.Context, stream jetstream.Stream, subject string, seq uint64) error {
	if seq <= 1 { // nothing comes before, and the server would take it for no bound
		return nil
	}
	return stream.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(seq))
}

// shortestResultAge is how long a result must be kept: with its request still in the log, that would run again.
const shortestResultAge = LogAge + time.Hour

// PurgeResults removes a tenant's results that are older than age, whichever session they were of.
func (c *Conn) PurgeResults(ctx context.Context, tenant string, age time.Duration) error {
	if age < shortestResultAge {
		return errResultsTooYoung
	}
	stream, err := c.js.Stream(ctx, streamState(tenant))
	if err != nil {
		return err
	}
	before, last := time.Now().Add(-age), stream.CachedInfo().State.LastSeq
	if stream.CachedInfo().State.LastTime.After(before) {
		if last, err = c.lastBefore(ctx, streamState(tenant), before); err != nil {
			return err
		}
	}
	return purgeBefore(ctx, stream, "", last+1)
}
