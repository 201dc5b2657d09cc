package queue

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A member is a worker as its lease describes it.
type member struct {
	node     string
	revision uint64
	lease    leaseRecord
	advert   *wire.Advert // nil if it is gone
	renewed  time.Time
	silence  int // our own renewals since its last
}

// members is one worker's view of the fleet. The server's copies of lease
// writes keep it current; since those can be lost, nothing is refused without a refresh.
type members struct {
	conn   *Conn
	mu     sync.Mutex
	byNode map[string]*member
	// left gets word of each peer that has gone, and lastLeft is when one last went or began to drain.
	left     signal
	lastLeft time.Time
}

// observe takes in a lease, or with a zero sequence the absence of one.
func (ms *members) observe(m stored) {
	node := m.Subject[strings.LastIndexByte(m.Subject, '.')+1:]
	ms.mu.Lock()
	defer ms.mu.Unlock()
	old := ms.byNode[node]
	if m.Seq == 0 {
		delete(ms.byNode, node)
		return
	}
	if old != nil && old.revision >= m.Seq {
		return
	}
	next := &member{node: node, revision: m.Seq, renewed: m.Time}
	ms.byNode[node] = next
	switch {
	case wire.Unmarshal(m.Data, &next.lease) != nil, next.lease.Gone:
	case old != nil && bytes.Equal(old.lease.Advert, next.lease.Advert):
		next.advert = old.advert
	default:
		next.advert, _ = ms.conn.creds.Trust.OpenAdvert(next.lease.Advert) // not of this fleet: gone
	}
	if old != nil && old.advert != nil && (next.advert == nil || next.lease.Draining && !old.lease.Draining) {
		if ms.lastLeft = time.Now(); next.advert == nil {
			ms.left.send()
		}
	}
}

// sinceOneLeft returns how long it is since a worker went, or began to drain.
func (ms *members) sinceOneLeft() time.Duration {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return time.Since(ms.lastLeft)
}

// refresh reads every lease from the stream's leader.
func (ms *members) refresh(ctx context.Context) error {
	return ms.conn.scan(ctx, streamControl, prefixLease+".*", 0, func(m stored) bool {
		ms.observe(m)
		return true
	})
}

// live returns the workers that are not known to be gone, in the order of their ids.
func (ms *members) live() []member {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	var live []member
	for _, m := range ms.byNode {
		if m.advert != nil {
			live = append(live, *m)
		}
	}
	slices.SortFunc(live, func(a, b member) int { return cmp.Compare(a.node, b.node) })
	return live
}

// alive reads one node's lease afresh.
func (ms *members) alive(ctx context.Context, node string) (bool, error) {
	m, err := ms.conn.last(ctx, streamControl, join(prefixLease, node))
	var lease leaseRecord
	return m.Seq != 0 && wire.Unmarshal(m.Data, &lease) == nil && !lease.Gone, err
}

// age counts one of our own renewals, and returns the workers that have been silent for too many.
func (ms *members) age() []member {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	var silent []member
	for _, m := range ms.byNode {
		if m.silence++; m.advert != nil && m.silence > deadAfter {
			silent = append(silent, *m)
		}
	}
	return silent
}

// placed counts a new session against a worker until its next lease tells the true room.
func (ms *members) placed(node string) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if m := ms.byNode[node]; m != nil {
		m.lease.Room--
	}
}

// Lives reports whether a node is a member, as far as this one knows.
func (n *Node) Lives(node string) bool {
	return slices.ContainsFunc(n.members.live(), func(m member) bool { return m.node == node })
}

// Peers lists the other members, as far as this one knows.
func (n *Node) Peers() (nodes []string) {
	for _, m := range n.members.live() {
		if m.node != n.id {
			nodes = append(nodes, m.node)
		}
	}
	return nodes
}
