package queue

import (
	"bytes"
	"context"
	"crypto/sha256"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A member is a worker as its lease describes it. It is replaced and not changed, but for its silence, so it can be read with no lock.
type member struct {
	node     string
	revision uint64
	lease    leaseRecord
	advert   *wire.Advert // nil if it is gone
	kind     wire.Digest  // is the same for workers that serve the same
	renewed  time.Time
	seen     time.Time // when this revision was first observed, by our own clock
	silence  int       // our own renewals since its last
}

// Members is one worker's view of the fleet. The server's copies of lease
// writes keep it current; since those can be lost, nothing is refused without a refresh.
type Members struct {
	conn *Conn
	self string
	// drained says that an operator has told this node to take no new sessions.
	drained, leaving atomic.Bool
	// changed is sent when a peer has gone, and when this node is drained or undrained.
	changed signal

	mu       sync.Mutex
	byNode   map[string]*member
	inOrder  []*member // the same, by their ids
	lastLeft time.Time // when a worker last went, or began to drain
}

func newMembers(conn *Conn, self string) *Members {
	return &Members{conn: conn, self: self, changed: newSignal(), byNode: map[string]*member{}}
}

// observe takes in a lease, or with a zero sequence the absence of one.
func (ms *Members) observe(m stored) {
	node := m.Subject[strings.LastIndexByte(m.Subject, '.')+1:]
	ms.mu.Lock()
	defer ms.mu.Unlock()
	old := ms.byNode[node]
	if m.Seq == 0 {
		delete(ms.byNode, node)
		ms.inOrder = slices.DeleteFunc(ms.inOrder, func(other *member) bool { return other == old })
		return
	}
	if old != nil && old.revision >= m.Seq {
		return
	}
	next := &member{node: node, revision: m.Seq, renewed: m.Time, seen: time.Now()}
	ms.put(next)
	switch {
	case wire.Unmarshal(m.Data, &next.lease) != nil, next.lease.Gone:
	case old != nil && bytes.Equal(old.lease.Advert, next.lease.Advert):
		next.advert, next.kind = old.advert, old.kind
	default:
		next.advert, _ = ms.conn.creds.Trust.OpenAdvert(next.lease.Advert) // not of this fleet: gone
		next.kind = kindOf(next.advert)
	}
	if old != nil && old.advert != nil && (next.advert == nil || next.lease.Draining && !old.lease.Draining) {
		ms.lastLeft = time.Now()
		if next.advert == nil {
			ms.changed.send()
		}
	}
}

// put adds a member, or replaces the one with its id. It needs the mutex.
func (ms *Members) put(m *member) {
	ms.byNode[m.node] = m
	if i, found := slices.BinarySearchFunc(ms.inOrder, m.node, func(m *member, node string) int { return strings.Compare(m.node, node) }); found {
		ms.inOrder[i] = m
	} else {
		ms.inOrder = slices.Insert(ms.inOrder, i, m)
	}
}

// dropRevoked takes the workers whose keys have ended as gone.
func (ms *Members) dropRevoked() {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, m := range ms.inOrder {
		if m.advert != nil && ms.conn.creds.Trust.Ended(wire.PeekKeyRecord(m.advert.Signer).Key) != 0 {
			gone := *m
			gone.advert, ms.lastLeft = nil, time.Now()
			ms.put(&gone)
			ms.changed.send()
		}
	}
}

// sinceOneLeft returns how long it is since a worker went, or began to drain.
func (ms *Members) sinceOneLeft() time.Duration {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return time.Since(ms.lastLeft)
}

// refresh reads every lease from the stream's leader.
func (ms *Members) refresh(ctx context.Context) error {
	return ms.conn.store.scan(ctx, streamControl, prefixLease+".*", 0, func(m stored) bool {
		ms.observe(m)
		return true
	})
}

// live returns the workers that are not known to be gone, in the order of their ids.
func (ms *Members) live() []*member {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	live := make([]*member, 0, len(ms.inOrder))
	for _, m := range ms.inOrder {
		if m.node == ms.self && ms.Draining() { // its own lease lags
			m = new(*m)
			m.lease.Draining = true
		}
		if m.advert != nil {
			live = append(live, m)
		}
	}
	return live
}

func kindOf(advert *wire.Advert) wire.Digest {
	if advert == nil {
		return wire.Digest{}
	}
	return sha256.Sum256(wire.Marshal(wire.Advert{Protocol: advert.Protocol, DefaultProfile: advert.DefaultProfile, Profiles: advert.Profiles, SealingKey: advert.SealingKey}))
}

// kinds returns the first live worker of each kind.
func (ms *Members) kinds() (kinds []*member) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	seen := map[wire.Digest]bool{}
	for _, m := range ms.inOrder {
		if m.advert != nil && !seen[m.kind] {
			seen[m.kind], kinds = true, append(kinds, m)
		}
	}
	return kinds
}

// waitingElsewhere counts a tenant's jobs that wait on other nodes.
func (ms *Members) waitingElsewhere(tenant string) (jobs int) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, m := range ms.inOrder {
		if m.advert != nil && m.node != ms.self && !m.lease.Draining { // those may be ours by now
			jobs += m.lease.Tenants[tenant].Waiting
		}
	}
	return jobs
}

// alive reads one node's lease afresh.
func (ms *Members) alive(ctx context.Context, node string) (bool, error) {
	m, err := ms.conn.store.last(ctx, streamControl, join(prefixLease, node))
	var lease leaseRecord
	if m.Seq == 0 || wire.Unmarshal(m.Data, &lease) != nil || lease.Gone {
		return false, err
	}
	_, disowned := ms.conn.creds.Trust.OpenAdvert(lease.Advert)
	return disowned == nil, nil
}

// age counts one of our own renewals, and returns the workers that have been silent for too many.
func (ms *Members) age() []*member {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	var silent []*member
	for _, m := range ms.inOrder {
		m.silence++
		if m.advert != nil && m.silence > deadAfter {
			silent = append(silent, m)
		}
	}
	return silent
}

// placed counts a new session against a worker until its next lease tells the true room.
func (ms *Members) placed(node string) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if m := ms.byNode[node]; m != nil {
		m = new(*m)
		m.lease.Room--
		m.lease.Places--
		ms.put(m)
	}
}

// Lives reports whether a node is a member, as far as this one knows.
func (ms *Members) Lives(node string) bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.byNode[node] != nil && ms.byNode[node].advert != nil
}

// Peers lists the other members, as far as this one knows.
func (ms *Members) Peers() (nodes []string) {
	for _, m := range ms.live() {
		if m.node != ms.self {
			nodes = append(nodes, m.node)
		}
	}
	return nodes
}

// Adverts returns those of the live workers, as far as this one knows.
func (ms *Members) Adverts() (adverts []*wire.Advert) {
	for _, m := range ms.live() {
		adverts = append(adverts, m.advert)
	}
	return adverts
}

// Draining reports whether the node takes no new sessions: it has been told to, or is leaving.
func (ms *Members) Draining() bool { return ms.drained.Load() || ms.leaving.Load() }

// AwaitChange returns when the node is drained or undrained, when a peer has
// left, or after a time. It reports false if ctx has ended.
func (ms *Members) AwaitChange(ctx context.Context, limit time.Duration) bool {
	return ms.changed.wait(ctx, limit)
}
