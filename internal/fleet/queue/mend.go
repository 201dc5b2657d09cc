package queue

import (
	"context"
	"errors"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A mending says why a node takes a session that no entry asks for.
type mending int

const (
	mendLost    mending = iota + 1 // its record lacks what the node remembers
	mendRefused                    // the same, or its record is refused
)

var errNothingToMend = errors.New("the node remembers nothing that the session's record lacks")

// isBehind reports whether a record lacks what the node remembers: it was deleted, or an older one took its place.
func (n *Node) isBehind(ctx context.Context, place Place, found recordVersion, kept Record) (bool, error) {
	switch r := found.record; {
	case kept.Sandbox == nil:
		return false, nil
	case r.Sandbox.precedes(kept.Sandbox):
		return true, nil
	case r.Sandbox != nil: // this node's clock gave both times
		return r.Sandbox.Node == n.id && r.Sandbox.LastUsed < kept.Sandbox.LastUsed, nil
	case found.data != nil && found.signer == nil: // the first release destroys a sandbox and leaves the file
		return false, nil
	case r.LostBefore > kept.LostBefore: // it was given up, and the note may be on its way
		return false, nil
	}
	m, err := n.conn.store.last(ctx, streamControl, place.subject(join(prefixAbandoned, n.id)))
	note := openNote(n.conn.creds.Trust, m)
	return err == nil && (note == nil || note.Created != kept.Sandbox.Created), err
}

// precedes reports whether s is the sandbox that a node has, as it was before it was moved there, started there or restored. s may be nil.
func (s *SandboxRecord) precedes(kept *SandboxRecord) bool {
	if s == nil || kept == nil || s.Created != kept.Created {
		return false
	}
	was, is := s.Base().Serial, kept.Base().Serial
	return was < is || was == is && s.Unplaced()
}

var noticeMoveRepeated = wire.Notice{
	Code:    wire.NoticeSandboxRecreated,
	Message: "the session's record went back to before a move, so its files are as they were at that move, and any later changes are missing",
}

// repeatMove mends a record that has gone back to before a departure, and so names a copy that is gone.
func repeatMove(r *Record, d Departure) {
	s := r.Sandbox
	s.Type, s.Alias, s.Handle, s.Node, s.Boot = d.Moved.Type, d.Moved.Alias, "", "", ""
	r.Credentials, r.Notices = nil, []wire.Notice{noticeMoveRepeated}
}

// Mend takes a session whose record has lost the sandbox that this node remembers, and writes that back.
func (p *Placement) Mend(ctx context.Context, place Place) error {
	return p.node.owned.take(ctx, offer{Place: place, Need: needHeld, mending: mendLost})
}

// mendRefused replaces a refused record with what this node knows. It writes only that, so anyone may ask.
func (p *Placement) mendRefused(ctx context.Context, place Place) error {
	n := p.node
	if s := n.owned.get(place); s != nil && s.isLive() {
		return s.record.replaceRefused(ctx)
	}
	if kept, err := n.Memory.Recall(place); err != nil || kept.Sandbox == nil {
		return errors.Join(err, errNothingToMend)
	}
	return n.owned.take(ctx, offer{Place: place, Need: needHeld, mending: mendRefused})
}

// Mend asks each of some nodes to replace a refused record, if it owns the session or
// remembers its sandbox. It reports whether the session's record verifies afterwards.
func (c *Catalog) Mend(ctx context.Context, place Place, nodes []string) (mended bool, err error) {
	for _, node := range nodes {
		if reply, err := c.conn.call(ctx, join(prefixOffer, node), wire.Marshal(offer{Mend: &place})); err == nil && len(reply.Data) > 0 {
			break
		}
	}
	if _, err = c.version(ctx, place); IsRefused(err) {
		return false, nil
	}
	return err == nil, err
}

// Drop replaces a refused record with that of a session which has no sandbox. It leaves one that verifies.
func (c *Catalog) Drop(ctx context.Context, place Place) error {
	for {
		_, err := c.version(ctx, place)
		refusal, refused := errors.AsType[*refusedRecordError](err)
		if !refused {
			return err
		}
		empty := c.conn.sealed(place.subject(prefixRecord), refusal.revision, wire.Marshal(Record{}), tombstoneAge)
		if _, won, err := c.conn.store.swap(ctx, empty); won || err != nil {
			return err
		}
	}
}
