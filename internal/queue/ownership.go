package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sourcegraph/conc/panics"
)

// take makes this node the owner of a session, unless another live one is.
// Racing takes have one winner, by compare-and-set on the record.
func (n *Node) take(ctx context.Context, o offer) error {
	s := newSession(n, o.Place)
	n.mu.Lock()
	held := n.sessions[o.Place]
	if held == nil {
		n.sessions[o.Place] = s
	}
	n.mu.Unlock()
	if held != nil {
		select {
		case <-held.taken:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}

	defer close(s.taken)
	err := s.acquire(ctx, o.Force)
	if err == nil && !n.spawn(s.serve) {
		err = errNoOwner
	}
	if err != nil {
		s.end()
	}
	return err
}

func (s *Session) acquire(ctx context.Context, force uint64) error {
	n := s.node
	record, revision, err := n.conn.readRecord(ctx, s.Place)
	if err != nil {
		return err
	}
	for _, holder := range []string{record.Owner, record.pinnedTo()} {
		if holder == "" || holder == n.id {
			continue
		}
		if alive, err := n.members.alive(ctx, holder); err != nil {
			return err
		} else if alive {
			return ErrNotOwner
		}
	}
	if node := record.pinnedTo(); node != "" && node != n.id {
		if force == 0 {
			return errNoOwner
		}
		record.Sandbox, record.LostBefore = nil, force
	}
	record.Owner = n.id
	if revision, err = n.conn.writeRecord(ctx, s.Place, record, revision); err != nil {
		return err
	}
	s.Generation, s.record, s.revision = revision, record, revision
	return s.listen()
}

func (s *Session) serve() {
	defer s.end()
	var err error
	if p := panics.Try(func() { err = s.node.handler.Serve(s.node.ctx, s) }); p != nil {
		err = p.AsError()
	}
	if err != nil && s.node.ctx.Err() == nil {
		s.node.log.Warn().Err(err).Stringer("scope", s.Place.Scope).Msg("let go of a session")
	}
}

// end stops answering for the session, and sends its unsettled entries round
// again for the next owner.
func (s *Session) end() {
	s.mu.Lock()
	s.live = false
	subs, acks := s.subs, s.acks
	s.acks = nil
	s.mu.Unlock()
	unsubscribe(subs...)

	s.node.mu.Lock()
	delete(s.node.sessions, s.Place)
	s.node.mu.Unlock()
	for _, ack := range acks {
		s.node.conn.nak(ack, 20*time.Millisecond)
	}
}

// Adopt takes a session that no entry asks for. It is no error if another worker has it.
func (n *Node) Adopt(ctx context.Context, place Place) error {
	if err := n.take(ctx, offer{Place: place}); !errors.Is(err, ErrNotOwner) {
		return err
	}
	return nil
}

// takeBack resumes the sessions that this node owned when it last ran.
func (n *Node) takeBack(ctx context.Context) error {
	err := n.Records(ctx, "*", "*", 0, func(place Place, r Record, _ uint64) bool {
		if r.Owner != n.id {
			return true
		}
		if err := n.Adopt(ctx, place); err != nil && ctx.Err() == nil {
			n.log.Warn().Err(err).Stringer("scope", place.Scope).Msg("could not take a session back")
		}
		return true
	})
	if err != nil {
		return fmt.Errorf("take sessions back: %w", err)
	}
	return nil
}

// Record returns the session's record.
func (s *Session) Record() Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record
}

// Save stores the record with the current cursor. Calls must not overlap, and
// the caller must not change r.Sandbox afterwards.
func (s *Session) Save(ctx context.Context, r Record) error {
	s.mu.Lock()
	r.Cursor = s.read
	for seq := range s.unsettled {
		r.Cursor = min(r.Cursor, seq-1)
	}
	s.mu.Unlock()

	revision, err := s.node.conn.writeRecord(ctx, s.Place, r, s.revision)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record, s.revision = r, revision
	return nil
}

// Release gives up an idle session. Its next entry finds it an owner again.
func (s *Session) Release(ctx context.Context) error {
	r := s.Record()
	r.Owner = ""
	return s.Save(ctx, r)
}
