package queue

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Session is a log that this node owns.
type Session struct {
	Place Place
	// Generation rises with each change of owner.
	Generation uint64
	Tenancy    *Tenancy

	node  *Node
	taken chan struct{} // closed when the take has succeeded or failed
	bells chan *nats.Msg
	wake  signal
	// inherited holds until the backlog of an owner that left work unfinished has been read.
	inherited bool

	mu        sync.Mutex
	live      bool
	subs      []*nats.Subscription
	record    Record
	revision  uint64
	read      uint64 // every entry up to this one has been handed out
	heard     uint64 // the highest that a poke has told of
	unsettled map[uint64]struct{}
	held      map[uint64]int
	acks      map[uint64]string
	settledAt time.Time
	networks  []networkChange // of the entries past the record's cursor
}

func newSession(n *Node, place Place) *Session {
	return &Session{
		Place: place, node: n,
		taken: make(chan struct{}), bells: make(chan *nats.Msg, 16), wake: newSignal(),
		unsettled: map[uint64]struct{}{}, held: map[uint64]int{}, acks: map[uint64]string{},
	}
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
	s.subs, s.read, s.live = append(s.subs, bell, pokes, idle), s.record.Cursor, true
	return errors.Join(err1, err2, err3)
}

// poked takes on the acknowledgement of an entry, unless the session is not, or no longer, ours.
func (s *Session) poked(p poke) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.live {
		return false
	}
	if !s.node.confirmed() { // the sequence may be that of another entry by now
		s.node.conn.nak(p.Ack, unconfirmedDelay)
		return true
	}
	if s.done(p.Seq) {
		s.Tenancy.retire(p.Seq, p.Ack)
		return true
	}
	s.acks[p.Seq] = p.Ack
	if p.Seq > s.read {
		s.heard = max(s.heard, p.Seq)
		s.wake.send()
	}
	return true
}

// Backlog hands each entry that is in the log now to visit, in order.
func (s *Session) Backlog(ctx context.Context, visit func(*Entry) error) error {
	s.mu.Lock()
	read := s.read
	s.heard = 0 // if this read misses an entry, it will be told of again
	s.mu.Unlock()
	var failure error
	err := s.node.conn.each(ctx, streamRequests(s.Place.Tenant), s.Place.subject(prefixRequest), read, func(m stored) bool {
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
		read, behind := s.read, s.heard > s.read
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

// serverHeader reads a header of a republished message. The server's value comes after any that the publisher sent.
func serverHeader(m *nats.Msg, name string) string {
	if m == nil {
		return ""
	}
	values := m.Header.Values(name)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

// serverSequence is serverHeader for a number, and gives zero if there is none.
func serverSequence(m *nats.Msg, name string) uint64 {
	seq, _ := strconv.ParseUint(serverHeader(m, name), 10, 64)
	return seq
}

func (s *Session) entryOf(m stored) *Entry {
	return &Entry{Place: s.Place, Seq: m.Seq, Message: m.Data, Accepted: m.Time, Hints: hintsOf(m.header())}
}

func (s *Session) handOut(e *Entry, visit func(*Entry) error) error {
	s.mu.Lock()
	s.read, s.unsettled[e.Seq] = e.Seq, struct{}{}
	s.mu.Unlock()
	return visit(e)
}

// Reread fetches an entry again.
func (s *Session) Reread(ctx context.Context, seq uint64) (*Entry, error) {
	m, err := s.node.conn.next(ctx, streamRequests(s.Place.Tenant), s.Place.subject(prefixRequest), seq-1)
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
	delete(s.unsettled, seq)
	s.settledAt = time.Now()
	s.ackIfDone(seq)
}

// Hold keeps an entry coming round, even once it is settled, until release is called.
func (s *Session) Hold(seq uint64) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held[seq]++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.held[seq]--; s.held[seq] == 0 {
			delete(s.held, seq)
		}
		s.ackIfDone(seq)
	}
}

func (s *Session) holding() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.held) > 0
}

func (s *Session) done(seq uint64) bool {
	_, open := s.unsettled[seq]
	return seq <= s.read && !open && s.held[seq] == 0
}

func (s *Session) ackIfDone(seq uint64) {
	if ack, ok := s.acks[seq]; ok && s.done(seq) {
		delete(s.acks, seq)
		s.Tenancy.retire(seq, ack)
	}
}

// Settled reports whether every entry that has been handed out is, and none is held.
func (s *Session) Settled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.unsettled)+len(s.held) == 0
}

// lastUse is now while there is work, and zero if this owner has seen none.
func (s *Session) lastUse() wire.Instant {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case len(s.unsettled) > 0:
		return wire.InstantOf(time.Now())
	case s.settledAt.IsZero():
		return 0
	}
	return wire.InstantOf(s.settledAt)
}
