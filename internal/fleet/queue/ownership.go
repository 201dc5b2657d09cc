package queue

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sourcegraph/conc/panics"
	"github.com/sourcegraph/conc/pool"
)

// take makes this node the owner of a session, unless another live one is.
// Racing takes have one winner, by compare-and-set on the record.
func (n *Node) take(ctx context.Context, o offer) error {
	s := newSession(n, o.Place)
	n.mu.Lock()
	held := n.sessions[o.Place]
	if held == nil && n.leaving.Load() {
		n.mu.Unlock()
		return errNoOwner
	}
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

func (s *Session) acquire(ctx context.Context, force uint64) (err error) {
	n := s.node
	if s.Tenancy, err = n.tenancy(ctx, s.Place.Tenant); err != nil {
		return err
	}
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
	s.inherited = record.unfinished()
	record.Owner, record.Reserved, record.HandedOver, record.Protocol = n.id, false, false, 0
	if revision, err = n.writeRecord(ctx, s.Place, record, revision); err != nil {
		return err
	}
	s.Generation, s.record, s.revision = revision, record, revision
	return s.listen()
}

func (s *Session) serve() {
	n := s.node
	var err error
	if p := panics.Try(func() { err = n.handler.Serve(n.ctx, s) }); p != nil {
		err = p.AsError()
	}
	h, handing := errors.AsType[*HandOver](err)
	if handing {
		err = s.handOver(n.ctx, h)
	}
	if err != nil && n.ctx.Err() == nil {
		n.log.Warn().Err(err).Stringer("scope", s.Place.Scope).Msg("let go of a session")
	}
	s.end()
	// Its sandbox needs a worker for its way out and its idle stop, even with nothing to run.
	if r := s.Record(); handing && err == nil && r.pinnedTo() == "" && r.Sandbox != nil && r.Sandbox.NeedsStopping() {
		n.Rehome(n.ctx, s.Place, r)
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

// takeBack resumes the sessions that this node owned when it last ran.
func (n *Node) takeBack(ctx context.Context) error {
	records, err := n.Sessions(ctx)
	takers := pool.New().WithMaxGoroutines(maxDeliveries)
	defer takers.Wait()
	for place, r := range records {
		if r.Owner == n.id || r.HandedOver && r.pinnedTo() == n.id {
			takers.Go(func() { n.accept(ctx, offer{Place: place, Need: needHeld}) }) // or else an entry or a sweep will
		}
	}
	return err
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
	for seq := range s.held {
		r.Cursor = min(r.Cursor, seq-1)
	}
	r.Network, r.HeldTerms = s.networkBefore(r.Cursor+1), r.HeldTerms || s.record.hasTerms()
	s.mu.Unlock()

	revision, err := s.node.writeRecord(ctx, s.Place, r, s.revision)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record, s.revision = r, revision
	s.networks = slices.DeleteFunc(s.networks, func(c networkChange) bool { return c.seq <= r.Cursor })
	return nil
}

// Release gives up an idle session. Its next entry finds it an owner again.
func (s *Session) Release(ctx context.Context) error {
	r := s.Record()
	r.Owner = ""
	return s.Save(ctx, r)
}
