package queue

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/sourcegraph/conc/panics"
)

// handOverTimeout bounds the writes of one hand-over. If they fail, the lease's end does the same work later.
const handOverTimeout = 5 * time.Second

// A HandOver is what Handler.Serve returns to give the session to a successor, with its work unfinished.
type HandOver struct { //nolint:errname // it is no failure
	// Protocol is the lowest that the next owner should serve.
	Protocol int
}

func (*HandOver) Error() string { return "the session is being handed over" }

// ownedSessions takes sessions, has the handler serve them, and lets them go.
type ownedSessions struct {
	node  *Node
	ended signal
	// entering lets one offer at a time weigh the load and add to it.
	entering sync.Mutex

	mu      sync.Mutex
	byPlace map[Place]*Session
}

func (own *ownedSessions) get(place Place) *Session {
	own.mu.Lock()
	defer own.mu.Unlock()
	return own.byPlace[place]
}

// awaitNone returns when the node owns no session, or ctx ends.
func (own *ownedSessions) awaitNone(ctx context.Context) {
	own.ended.await(ctx, func() bool {
		own.mu.Lock()
		defer own.mu.Unlock()
		return len(own.byPlace) == 0
	})
}

// catchUp has each session read its log after a reconnection, until ctx ends. The dispatcher would
// tell of the entries that came meanwhile, but only after its own election and a redelivery.
func (own *ownedSessions) catchUp(ctx context.Context) error {
	nc := own.node.conn.nc
	reconnected := nc.StatusChanged(nats.CONNECTED)
	defer nc.RemoveStatusListener(reconnected)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-reconnected:
		}
		if own.node.Lease.awaitConfirmed(ctx) == nil {
			own.mu.Lock()
			sessions := slices.Collect(maps.Values(own.byPlace))
			own.mu.Unlock()
			for _, s := range sessions {
				s.readAgain()
			}
		}
	}
}

// take makes this node the owner of a session, unless another live one is.
// Racing takes have one winner, by compare-and-set on the record.
func (own *ownedSessions) take(ctx context.Context, o offer) error {
	s, isNew := own.enter(o)
	if s == nil {
		return errNoOwner
	}
	if !isNew {
		select {
		case <-s.taken:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}

	defer close(s.taken)
	err := own.acquire(ctx, s, o)
	if err == nil && !own.node.spawn(func() { own.serve(s) }) {
		err = errNoOwner
	}
	if err != nil {
		own.end(s)
	}
	return err
}

// enter returns the session that the node has or now begins to take, or nil if it declines.
func (own *ownedSessions) enter(o offer) (s *Session, isNew bool) {
	own.entering.Lock()
	defer own.entering.Unlock()
	if s := own.get(o.Place); s != nil || !o.Need.metBy(own.node.handler.Load) {
		return s, false
	}
	own.mu.Lock()
	defer own.mu.Unlock()
	if own.node.Members.leaving.Load() {
		return nil, false
	}
	s = newSession(own.node, o.Place)
	own.byPlace[o.Place] = s
	return s, true
}

// Owned lists the node's sessions, with those that it has agreed to take and has yet to give its handler.
func (n *Node) Owned() []*Session {
	n.owned.mu.Lock()
	defer n.owned.mu.Unlock()
	return slices.Collect(maps.Values(n.owned.byPlace))
}

// Session returns one of Owned, or nil.
func (n *Node) Session(place Place) *Session { return n.owned.get(place) }

func (own *ownedSessions) acquire(ctx context.Context, s *Session, o offer) (err error) {
	n := own.node
	if s.Tenancy, err = n.Tenants.find(ctx, s.Place.Tenant); err != nil {
		return err
	}
	found, behind, err := own.find(ctx, s, o.mending)
	if err != nil {
		return err
	}
	departure, err := n.Departures.Read(s.Place)
	if err != nil {
		return err
	}
	record := found.record
	departed := !behind && departure.Done && record.pinnedTo() == n.id && departure.Follows(record.Sandbox)
	if behind && record.Sandbox.precedes(s.record.kept.Sandbox) {
		record.Sandbox = s.record.kept.Sandbox // the node that it names has only what the session moved away from
	}
	for _, holder := range []string{record.Owner, record.pinnedTo()} {
		if holder == "" || holder == n.id {
			continue
		}
		if alive, err := n.Members.alive(ctx, holder); err != nil {
			return err
		} else if alive {
			return ErrNotOwner
		}
	}
	abandon := record.pinnedTo() != "" && record.pinnedTo() != n.id
	if abandon && !n.isForcedDestroy(ctx, s.Place, o.Force) {
		return errNoOwner
	}
	s.inherited = record.unfinished() || behind || departed
	s.record.current.Store(&found)
	s.Generation, err = s.record.update(ctx, func(r *Record) {
		if abandon {
			r.Sandbox, r.Credentials, r.LostBefore = nil, nil, o.Force
		}
		if behind { // the rest may be that of an earlier sandbox, or have been taken back
			r.HeldTerms = r.HeldTerms || r.hasTerms()
			r.Sandbox, r.Network, r.Credentials, r.Notices = s.record.kept.Sandbox, nil, nil, nil
		}
		if departed {
			r.HeldTerms = r.HeldTerms || r.hasTerms()
			repeatMove(r, departure)
		}
		r.Owner, r.Reserved, r.HandedOver, r.Protocol = n.id, false, false, 0
	})
	if err == nil && abandon {
		err = n.noteAbandoned(n.ctx, s.Place, record.Sandbox) // not under ctx, since no later try would know of it
	}
	if err != nil {
		return err
	}
	if behind || departed {
		n.reportMended(s.Place)
	}
	return s.listen()
}

// find reads the record of a session that is being taken, and says whether it lacks what the node remembers.
func (own *ownedSessions) find(ctx context.Context, s *Session, why mending) (found recordVersion, behind bool, err error) {
	n := own.node
	if s.record.kept, err = n.Memory.Recall(s.Place); err != nil {
		return found, false, err
	}
	found, err = n.Catalog.version(ctx, s.Place)
	if refusal, refused := errors.AsType[*refusedRecordError](err); refused && why == mendRefused {
		found, err = recordVersion{revision: refusal.revision}, nil
	}
	if err == nil {
		behind, err = n.isBehind(ctx, s.Place, found, s.record.kept)
	}
	if err == nil && why != 0 && !behind {
		err = errNothingToMend
	}
	return found, behind, err
}

func (own *ownedSessions) serve(s *Session) {
	n := own.node
	var err error
	if p := panics.Try(func() { err = n.handler.Serve(n.ctx, s) }); p != nil {
		err = p.AsError()
	}
	h, handing := errors.AsType[*HandOver](err)
	if handing {
		err = own.handOver(s, h)
	}
	if err != nil && n.ctx.Err() == nil {
		n.log.Warn().Err(err).Stringer("scope", s.Place.Scope).Msg("let go of a session")
	}
	own.end(s)
	// Its sandbox needs a worker for its way out and its idle stop, even with nothing to run.
	if r := s.Record(); handing && err == nil && r.pinnedTo() == "" && r.Sandbox != nil && r.Sandbox.NeedsStopping() {
		n.Placement.Rehome(n.ctx, s.Place, r)
	}
}

func (own *ownedSessions) handOver(s *Session, h *HandOver) error {
	ctx, cancel := context.WithTimeout(own.node.ctx, handOverTimeout)
	defer cancel()
	s.released.await(ctx, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.cursor.held) == 0
	})
	return s.Update(ctx, func(r *Record) {
		if r.Owner != "" { // else it has been released, with nothing unfinished
			r.Owner, r.Reserved, r.HandedOver, r.Protocol = "", false, true, h.Protocol
		}
	})
}

// end stops answering for a session, and sends the unsettled entries that are not parked round again for the next owner.
func (own *ownedSessions) end(s *Session) {
	s.mu.Lock()
	s.live = false
	subs, acks := s.subs, s.acks.circulating
	s.acks = pendingAcks{}
	s.mu.Unlock()
	unsubscribe(subs...)

	own.mu.Lock()
	delete(own.byPlace, s.Place)
	own.mu.Unlock()
	for _, ack := range acks {
		own.node.conn.nak(ack, 20*time.Millisecond)
	}
	own.ended.send()
}
