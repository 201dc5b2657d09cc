package queue

import (
	"context"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// restartGrace is how long a node that has left in good order is taken to be restarting.
const restartGrace = 10 * time.Second

// isDown reports whether a session waits for a node whose lease has ended, and that is not just restarting.
// A node that still owns the session has crashed, and so was silent for longer than that before it was declared dead.
func (ms *Members) isDown(r Record) bool {
	node := r.pinnedTo()
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m := ms.byNode[node]
	return node != "" && (m == nil || m.advert == nil && (r.Owner == node || time.Since(m.seen) > restartGrace))
}

// Find visits the entries of a session's log before seq that claim to have some id, until visit returns false. Nothing is verified.
func (p *Placement) Find(ctx context.Context, place Place, id string, seq uint64, visit func(*Entry) bool) error {
	record, err := p.node.Catalog.Read(ctx, place)
	if err != nil {
		return err
	}
	return p.node.conn.store.each(ctx, streamRequests(place.Tenant), place.subject(prefixRequest), record.Cursor, func(m stored) bool {
		if m.Seq >= seq {
			return false
		}
		e, err := wire.OpenEnvelope(m.Data)
		return err != nil || e.ID != id || visit(&Entry{Place: place, Seq: m.Seq, Message: m.Data, Accepted: m.Time})
	})
}
