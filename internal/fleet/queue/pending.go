package queue

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Pending is a request that has no result yet. Only its signature has been checked.
type Pending struct {
	Entry
	Envelope *wire.Envelope
	// State has its claim, if it has started.
	State State
}

// Pending visits a tenant's requests that have no result, oldest first. agent is a name, or "*" for all.
func (s Streams) Pending(ctx context.Context, tenant, agent string, visit func(Pending)) error {
	consumer, err := s.conn.js.Consumer(ctx, streamRequests(tenant), consumerDispatch)
	if err != nil {
		return fmt.Errorf("read the dispatcher of %s: %w", tenant, err)
	}
	var failure error
	slots, seen := Slots{conn: s.conn}, map[string]bool{}
	err = s.conn.store.each(ctx, streamRequests(tenant), join(prefixRequest, tenant, agent, "*"), consumer.CachedInfo().AckFloor.Stream, func(m stored) bool {
		var p *Pending
		if p, failure = slots.pending(ctx, m); p != nil && !seen[m.Subject+p.Envelope.ID] { // a later copy is a duplicate
			seen[m.Subject+p.Envelope.ID] = true
			visit(*p)
		}
		return failure == nil
	})
	return cmp.Or(err, failure)
}

// pending returns nil for a message of a log that has its result, or is no request.
func (s *Slots) pending(ctx context.Context, m stored) (*Pending, error) {
	place, ok := parsePlace(m.Subject, prefixRequest)
	envelope, _ := wire.OpenEnvelope(m.Data)
	if !ok || envelope == nil {
		return nil, nil
	}
	state, err := s.State(ctx, place, SlotOfID(envelope.ID))
	if err != nil || state.Result != nil {
		return nil, err
	}
	if refusal, err := s.State(ctx, place, SlotOf(wire.MessageDigest(m.Data))); err != nil || !refusal.Empty() {
		return nil, err
	}
	return &Pending{Entry: Entry{Place: place, Seq: m.Seq, Message: m.Data, Accepted: m.Time}, Envelope: envelope, State: state}, nil
}
