package queue

import (
	"context"
	"slices"
	"time"
)

// handOverPatience bounds the writes of one hand-over. If they fail, the lease's end does the same work later.
const handOverPatience = 5 * time.Second

// A HandOver is what Handler.Serve returns to give the session to a successor, with its work unfinished.
type HandOver struct { //nolint:errname // it is no failure
	// Protocol is the lowest that the next owner should serve.
	Protocol int
}

func (*HandOver) Error() string { return "the session is being handed over" }

// CanMove reports whether another worker would take a session of this profile that needs this protocol.
func (s *Session) CanMove(profile string, protocol int) bool {
	return s.Record().pinnedTo() == "" && slices.ContainsFunc(s.node.capable(profile, protocol), func(node string) bool { return node != s.node.id })
}

func (s *Session) handOver(ctx context.Context, h *HandOver) error {
	ctx, cancel := context.WithTimeout(ctx, handOverPatience)
	defer cancel()
	for s.holding() && signal(nil).wait(ctx, 5*time.Millisecond) { //nolint:revive // the condition is the work
	}
	// A Save that was cut short may have been stored all the same.
	record, revision, err := s.node.conn.readRecord(ctx, s.Place)
	if err != nil || record.Owner != s.node.id {
		return err
	}
	s.revision = revision
	record.Owner, record.Reserved, record.HandedOver, record.Protocol = "", false, true, h.Protocol
	return s.Save(ctx, record)
}

// Rehome finds an owner for a session that has a sandbox, although no entry asks for one.
func (n *Node) Rehome(ctx context.Context, place Place, r Record) bool {
	if node := r.pinnedTo(); node != "" {
		return n.offer(ctx, node, offer{Place: place, Need: needHeld})
	}
	return n.offerAround(ctx, n.capable(r.Sandbox.Profile, r.Protocol), offer{Place: place})
}
