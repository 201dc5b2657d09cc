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
	note := wire.Marshal(Record{Sandbox: &SandboxRecord{
		Profile: s.Profile, Type: s.Type, Mode: s.Mode, Attached: s.Attached, Handle: s.Handle, Node: s.Node, Created: s.Created,
	}})
	for replaces := uint64(0); ; {
		m, won, err := n.conn.store.swap(ctx, n.conn.sealed(place.subject(join(prefixAbandoned, s.Node)), replaces, note, abandonedAge))
		if won || err != nil {
			return err
		}
		replaces = m.Seq
	}
}

// openNote returns nil for a note that is not signed. The first release wrote none.
func openNote(trust *wire.Trust, m stored) *SandboxRecord {
	if v, _ := openRecord(trust, m); v.signer != nil {
		return v.record.Sandbox
	}
	return nil
}

// Abandoned lists this node's sandboxes that have been given up.
func (n *Node) Abandoned(ctx context.Context) (all []Abandoned, err error) {
	prefix := join(prefixAbandoned, n.id)
	err = n.conn.store.scanFew(ctx, streamControl, prefix+".>", 0, func(m stored) bool {
		place, ok := parsePlace(m.Subject, prefix)
		if sandbox := openNote(n.conn.creds.Trust, m); ok && sandbox != nil && !n.hasNewer(place, sandbox) {
			all = append(all, Abandoned{place, sandbox, m.Seq})
		}
		return true
	})
	return all, err
}

// hasNewer reports whether the node may have made the session another sandbox, which a note that was put back would also name.
func (n *Node) hasNewer(place Place, old *SandboxRecord) bool {
	kept, err := n.Memory.Recall(place)
	return err != nil || kept.Sandbox != nil && kept.Sandbox.Handle == old.Handle && kept.Sandbox.Created > old.Created
}

// Forget removes the note of an abandoned sandbox, and what the node remembers of it.
func (n *Node) Forget(ctx context.Context, a Abandoned) error {
	kept, err := n.Memory.Recall(a.Place)
	if kept.Sandbox != nil && kept.Sandbox.Created <= a.Sandbox.Created {
		err = n.Memory.Forget(a.Place)
	}
	if err != nil {
		return err
	}
	return n.conn.store.remove(ctx, streamControl, a.revision, false)
}

// isForcedDestroy checks the entry that an offer names. An offer is not signed, and what is written for it will be.
func (n *Node) isForcedDestroy(ctx context.Context, place Place, seq uint64) bool {
	if seq == 0 {
		return false
	}
	m, err := n.conn.store.next(ctx, streamRequests(place.Tenant), place.subject(prefixRequest), seq-1)
	if err != nil || m.Seq != seq {
		return false
	}
	route, err := n.handler.Route(ctx, &Entry{Place: place, Seq: seq, Message: m.Data, Accepted: m.Time})
	return err == nil && route.Force
}
