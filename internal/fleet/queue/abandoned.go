package queue

import (
	"context"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// abandonedAge is how long a node may be away, and still hear which of its sandboxes were given up.
const abandonedAge = 365 * 24 * time.Hour

// An Abandoned sandbox is one whose session was destroyed by force while its node was gone.
// The note of it is apart from the session's record, which expires, or goes on with a new sandbox.
type Abandoned struct {
	Place   Place
	Sandbox *SandboxRecord

	revision uint64
}

// noteAbandoned must follow the write that gives the sandbox up, so that no note names one that a session still has.
func (n *Node) noteAbandoned(ctx context.Context, place Place, s *SandboxRecord) error {
	note := SandboxRecord{Profile: s.Profile, Type: s.Type, Mode: s.Mode, Attached: s.Attached, Handle: s.Handle, Node: s.Node}
	w := write{stream: streamControl, subject: place.subject(join(prefixAbandoned, s.Node)), data: wire.Marshal(note), ttl: abandonedAge}
	for {
		m, won, err := n.conn.store.swap(ctx, w)
		if won || err != nil {
			return err
		}
		w.expect = m.Seq
	}
}

// Abandoned lists this node's sandboxes that have been given up.
func (n *Node) Abandoned(ctx context.Context) (all []Abandoned, err error) {
	prefix := join(prefixAbandoned, n.id)
	err = n.conn.store.scanFew(ctx, streamControl, prefix+".>", 0, func(m stored) bool {
		var sandbox SandboxRecord
		if place, ok := parsePlace(m.Subject, prefix); ok && wire.Unmarshal(m.Data, &sandbox) == nil {
			all = append(all, Abandoned{place, &sandbox, m.Seq})
		}
		return true
	})
	return all, err
}

// Forget removes the note of an abandoned sandbox.
func (n *Node) Forget(ctx context.Context, a Abandoned) error {
	return n.conn.store.remove(ctx, streamControl, a.revision, false)
}
