package queue

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Session is a log that this node owns. It is safe for concurrent use, but Backlog and Follow must not overlap.
type Session struct {
	Place Place
	// Generation rises with each change of owner.
	Generation uint64
	Tenancy    *Tenancy

	node     *Node
	taken    chan struct{} // closed when the take has succeeded or failed
	bells    chan *nats.Msg
	wake     signal
	released signal // is sent when a hold ends
	record   recordWriter
	// inherited holds until the backlog of an owner that left work unfinished has been read.
	inherited bool

	mu        sync.Mutex
	live      bool
	subs      []*nats.Subscription
	cursor    cursor
	heard     uint64 // the highest that a poke has told of
	acks      pendingAcks
	settledAt time.Time
	networks  []networkChange // of the entries past the record's cursor
}

func newSession(n *Node, place Place) *Session {
	return &Session{
		Place: place, node: n,
		taken: make(chan struct{}), bells: make(chan *nats.Msg, 16), wake: newSignal(), released: newSignal(),
		cursor: newCursor(), acks: newPendingAcks(),
		record: recordWriter{node: n, place: place, turn: semaphore.NewWeighted(1)},
	}
}

// Record returns the session's record as it was last stored. It never waits for a write. The caller must not change what it points to.
func (s *Session) Record() Record { return s.record.current.Load().record }

// Update stores the record, with a change and the current cursor. Calls take turns. change is called at most once,
// with a deep copy of the latest record, and must not call Update or keep the copy.
//
// ErrNotOwner says that nothing was stored. After any other error the change may have been, and the next Update completes it.
func (s *Session) Update(ctx context.Context, change func(*Record)) error {
	_, err := s.update(ctx, change)
	return err
}

func (s *Session) update(ctx context.Context, change func(*Record)) (revision uint64, err error) {
	return s.record.update(ctx, func(r *Record) {
		old := s.Record()
		change(r)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.networks = slices.DeleteFunc(s.networks, func(c networkChange) bool { return c.seq <= old.Cursor })
		r.Cursor = s.cursor.position()
		r.Network, r.HeldTerms = s.networkBefore(r.Cursor+1), r.HeldTerms || old.hasTerms()
	})
}

// Release gives up an idle session. Its next entry finds it an owner again.
func (s *Session) Release(ctx context.Context) error {
	return s.Update(ctx, func(r *Record) { r.Owner = "" })
}

// ReserveSandbox counts a session's first sandbox against its tenant's quota,
// or refuses it with a *wire.Error. Either way the caller must later clear Record.Reserved.
//
// The reservation is written before the others are counted, and yields only to
// earlier ones, so of two that race for the last place exactly one gets it.
func (s *Session) ReserveSandbox(ctx context.Context) error {
	quota := s.Tenancy.Quotas().Sandboxes
	if quota == 0 {
		return nil
	}
	revision, err := s.update(ctx, func(r *Record) { r.Reserved = true })
	if err != nil {
		return err
	}
	others, err := s.node.Catalog.sandboxes(ctx, s.Place.Tenant, revision)
	if err != nil || others < quota {
		return err
	}
	return OverQuota("the tenant has %d sandboxes, which is its quota; destroy a session, or use one that exists", quota)
}

// CanMove reports whether another worker would take a session of this profile that needs this protocol.
func (s *Session) CanMove(profile string, protocol int) bool {
	isPeer := func(m *member) bool { return m.node != s.node.id }
	return s.Record().pinnedTo() == "" && slices.ContainsFunc(capable(s.node.Members.live(), profile, max(protocol, s.Record().leastProtocol())), isPeer)
}

func (s *Session) listen() error {
	nc := s.node.conn.nc
	s.mu.Lock()
	defer s.mu.Unlock()
	bell, err1 := nc.ChanSubscribe(s.Place.subject(prefixBell), s.bells)
	pokes, err2 := nc.Subscribe(s.Place.subject(prefixPoke), func(m *nats.Msg) {
		var p poke
		if wire.Unmarshal(m.Data, &p) == nil && s.poked(p) {
			_ = m.Respond(nil) // the entry comes round again
		}
	})
	idle, err3 := nc.Subscribe(s.Place.subject(prefixIdle), func(m *nats.Msg) { _ = m.Respond(wire.Marshal(s.lastUse())) })
	s.subs, s.cursor.read, s.live = append(s.subs, bell, pokes, idle), s.Record().Cursor, true
	return errors.Join(err1, err2, err3)
}

func (s *Session) isLive() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.live
}

// poked takes on the acknowledgement of an entry, unless the session is not, or no longer, ours.
func (s *Session) poked(p poke) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.live {
		return false
	}
	if !s.node.Lease.confirmed() { // the sequence may be that of another entry by now
		s.node.conn.nak(p.Ack, unconfirmedDelay)
		return true
	}
	if s.cursor.done(p.Seq) {
		s.Tenancy.retire(p.Seq, p.Ack)
		return true
	}
	if s.acks.add(p.Seq, p.Ack, p.Seq <= s.cursor.read) {
		s.node.conn.nak(p.Ack, parkingTime())
	}
	if p.Seq > s.cursor.read {
		s.heard = max(s.heard, p.Seq)
		s.wake.send()
	}
	return true
}

// readAgain makes Follow look for entries that it has not heard of.
func (s *Session) readAgain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard = math.MaxUint64
	s.wake.send()
}

// Backlog hands each entry that is in the log now to visit, in order.
func (s *Session) Backlog(ctx context.Context, visit func(*Entry) error) error {
	s.mu.Lock()
	read := s.cursor.read
	s.heard = 0 // if this read misses an entry, it will be told of again
	s.mu.Unlock()
	var failure error
	err := s.node.conn.store.each(ctx, streamRequests(s.Place.Tenant), s.Place.subject(prefixRequest), read, func(m stored) bool {
		e := s.entryOf(m)
		e.Inherited = s.inherited
		failure = s.handOut(e, visit)
		return failure == nil
	})
	s.inherited = false
	return errors.Join(err, failure)
}

// Follow goes on after Backlog, until ctx ends or visit fails. It uses the
// server's copy of each new entry, and reads the stream only after a gap.
func (s *Session) Follow(ctx context.Context, visit func(*Entry) error) error {
	for {
		var bell *nats.Msg
		select {
		case bell = <-s.bells:
		default: // a bell goes first: it saves the read that a poke would cause
			select {
			case bell = <-s.bells:
			case <-s.wake:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		s.mu.Lock()
		read, behind := s.cursor.read, s.heard > s.cursor.read
		s.mu.Unlock()

		var err error
		accepted, untimed := time.Parse(time.RFC3339Nano, serverHeader(bell, nats.JSTimeStamp))
		switch seq := serverSequence(bell, nats.JSSequence); {
		case bell == nil && !behind, seq != 0 && seq <= read:
		case seq != 0 && untimed == nil && serverSequence(bell, nats.JSLastSequence) <= read:
			err = s.handOut(&Entry{Place: s.Place, Seq: seq, Message: bell.Data, Accepted: accepted, Hints: hintsOf(bell.Header)}, visit)
		default:
			err = s.Backlog(ctx, visit)
		}
		if err != nil {
			return err
		}
	}
}

func (s *Session) entryOf(m stored) *Entry {
	return &Entry{Place: s.Place, Seq: m.Seq, Message: m.Data, Accepted: m.Time, Hints: hintsOf(m.header())}
}

func (s *Session) handOut(e *Entry, visit func(*Entry) error) error {
	s.mu.Lock()
	s.cursor.handOut(e.Seq)
	s.mu.Unlock()
	return visit(e)
}

// Reread fetches an entry again.
func (s *Session) Reread(ctx context.Context, seq uint64) (*Entry, error) {
	m, err := s.node.conn.store.next(ctx, streamRequests(s.Place.Tenant), s.Place.subject(prefixRequest), seq-1)
	if err != nil {
		return nil, err
	}
	if m.Seq != seq {
		return nil, fmt.Errorf("entry %d is no longer in the log", seq)
	}
	return s.entryOf(m), nil
}

// Settle says that an entry needs nothing more: its result is stored, or it is a duplicate.
func (s *Session) Settle(seq uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.cursor.unsettled, seq)
	s.settledAt = time.Now()
	s.ackIfDone(seq)
}

// Hold keeps an entry coming round, even once it is settled, until release is called.
func (s *Session) Hold(seq uint64) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cursor.held[seq]++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.cursor.release(seq)
		s.ackIfDone(seq)
		s.released.send()
	}
}

func (s *Session) ackIfDone(seq uint64) {
	if !s.cursor.done(seq) {
		return
	}
	ack, unparked := s.acks.remove(seq)
	if unparked != "" { // first, so that a crash in between leaves one that comes round
		s.node.conn.nak(unparked, ackWait)
	}
	if ack != "" {
		s.Tenancy.retire(seq, ack)
	}
}

// Settled reports whether every entry that has been handed out is, and none is held.
func (s *Session) Settled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.cursor.unsettled)+len(s.cursor.held) == 0
}

// lastUse is now while there is work, and zero if this owner has seen none.
func (s *Session) lastUse() wire.Instant {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case len(s.cursor.unsettled) > 0:
		return wire.InstantOf(time.Now())
	case s.settledAt.IsZero():
		return 0
	}
	return wire.InstantOf(s.settledAt)
}
