package queue

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Route says what an entry needs of a worker.
type Route struct {
	// Settled says that the entry has its result already, and needs nobody.
	Settled  bool
	Profile  string
	Protocol int
	// Deadline returns the start deadline, which may depend on what the session has been doing.
	Deadline func(Record) time.Time
	// Force lets any worker take the session if its node or its profile is gone.
	Force bool
	// Refuse stores a refusal unless the request has been claimed, and reports
	// whether the entry is settled.
	Refuse func(ctx context.Context, why *wire.Error) (bool, error)
	// GiveUp is Refuse, and also ends a request that has been claimed.
	GiveUp func(ctx context.Context, why *wire.Error) (bool, error)
	// NodeDown answers for the only node that can serve the session, and reports whether the entry is settled.
	NodeDown func(ctx context.Context, node string) (bool, error)
}

const (
	// graceDeliveries is how often an entry comes round, which takes about two
	// seconds, before it is refused for want of a capable worker.
	graceDeliveries = 5
	// successorTimeout is how long work that a worker left behind waits for another to come.
	successorTimeout = 20 * time.Second
	// offerTimeout is how long a worker that hangs can hold up a new session.
	offerTimeout = time.Second
)

var errNoOwner = errors.New("no worker can take the session now")

// An offer asks a worker to take a session.
type offer struct {
	Place Place `msgpack:"place"`
	Need  need  `msgpack:"need,omitempty"`
	// Force is the sequence of a forced destroy, which gives up the session's sandbox.
	Force uint64 `msgpack:"force,omitempty"`
	// Mend stands in for Place if the session's record is refused, so that no older worker takes it.
	Mend *Place `msgpack:"mend,omitempty"`

	mending mending
}

// A need says how hard an offer presses. Leases lag, so the worker itself says whether it has room.
type need int

const (
	needDisk need = iota - 1 // even if it is full, but not if its disk is; an older worker reads it as needRoom
	needRoom                 // only if it is not full, nor its disk
	needAny                  // unless it is draining
	needHeld                 // the session is its own already
)

// metBy reports whether a worker that is not draining takes the session.
func (n need) metBy(load func() Load) bool {
	if n >= needAny {
		return true
	}
	now := load()
	return now.FullDisk == "" && (n == needDisk || !now.Full)
}

// Placement finds sessions their owners. It gathers the facts for plan.go, which decides, and makes the offers.
type Placement struct {
	node      *Node
	ownerless ownerless
}

// place finds an owner for the session of an entry that nobody answers for, or
// else settles or parks the entry. After an error the entry must come round again.
func (p *Placement) place(ctx context.Context, d delivery) error {
	n, place := p.node, d.entry.Place
	route, err := n.handler.Route(ctx, d.entry)
	if err != nil {
		return err
	}
	if route.Settled {
		n.conn.ack(d.ack)
		return nil
	}
	want := demand{profile: route.Profile, protocol: route.Protocol, force: route.Force, tenant: place.Tenant, firstTenant: n.Tenants.FirstTenant()}
	record, err := n.Catalog.Read(ctx, place)
	if refusal, ok := errors.AsType[*refusedRecordError](err); ok {
		if settled, err := route.GiveUp(ctx, wire.AsError(refusal, wire.CodeInternal)); !settled {
			return cmp.Or(err, errNoOwner)
		}
		n.conn.ack(d.ack)
		return nil
	}
	if err != nil {
		return err
	}
	want.protocol = max(want.protocol, record.leastProtocol())
	held := false
	if holder := record.Holder(); holder != "" {
		if held, err = n.Members.alive(ctx, holder); err != nil {
			return err
		}
	}

	plan, o := planFor(record, held, want, n.Members.live()), offer{Place: place}
	if plan.abandon {
		o.Force = d.entry.Seq
	}
	if p.carryOut(ctx, plan, o) && p.poke(ctx, d) {
		return nil
	}

	if !held && !plan.abandon && n.Members.isDown(record) {
		if settled, err := route.NodeDown(ctx, record.pinnedTo()); err != nil {
			return err
		} else if settled {
			n.conn.ack(d.ack)
			return nil
		}
	}

	var why *wire.Error
	switch {
	case held || record.pinnedTo() != "":
		deadline, now := route.Deadline(record), time.Now()
		why = overdue(record, deadline, now)
		if why == nil && !p.ownerless.circulates(place, d.entry.Seq, now) {
			n.conn.nak(d.ack, min(parkingTime(), deadline.Sub(now)))
			return nil
		}
	case !awaitsWorker(record, d.count, n.Members.sinceOneLeft()):
		if err := n.Members.refresh(ctx); err != nil {
			return err
		}
		why = unserved(want, n.Members.live())
	}
	if why == nil {
		return errNoOwner
	}
	if settled, err := route.Refuse(ctx, why); !settled {
		return cmp.Or(err, errNoOwner)
	}
	n.conn.ack(d.ack)
	return nil
}

// Rehome finds an owner for a session that has a sandbox, although no entry asks for one.
func (p *Placement) Rehome(ctx context.Context, place Place, r Record) bool {
	return p.carryOut(ctx, planRehome(r, p.node.Members.live()), offer{Place: place})
}

// carryOut offers a session to each worker in turn, and if all are full makes one take it.
func (p *Placement) carryOut(ctx context.Context, plan plan, o offer) bool {
	for _, o.Need = range plan.rounds() {
		for _, node := range plan.nodes {
			if p.offer(ctx, node, o) {
				return true
			}
		}
	}
	return false
}

// offer reports whether the session has an owner now, the given node or another.
func (p *Placement) offer(ctx context.Context, node string, o offer) bool {
	p.node.Members.placed(node)
	if node == p.node.id {
		return p.accept(ctx, o)
	}
	ctx, cancel := context.WithTimeout(ctx, offerTimeout)
	defer cancel()
	reply, err := p.node.conn.call(ctx, join(prefixOffer, node), wire.Marshal(o))
	return err == nil && len(reply.Data) > 0
}

func (p *Placement) accept(ctx context.Context, o offer) bool {
	n := p.node
	if o.Need < needHeld && n.Members.Draining() {
		return false
	}
	err := n.owned.take(ctx, o)
	return err == nil || errors.Is(err, ErrNotOwner)
}

func (p *Placement) answerOffer(m *nats.Msg) {
	var o offer
	if wire.Unmarshal(m.Data, &o) != nil || !cmp.Or(o.Mend, &o.Place).valid() {
		return
	}
	p.node.spawn(func() {
		if o.Mend != nil {
			_ = m.Respond(yesOrNo(p.mendRefused(p.node.ctx, *o.Mend) == nil)) // the operator reads the record
			return
		}
		_ = m.Respond(yesOrNo(p.accept(p.node.ctx, o))) // the entry comes round again
	})
}

// takeBack resumes the sessions that this node owned when it last ran.
func (p *Placement) takeBack(ctx context.Context) error {
	records, err := p.node.Catalog.All(ctx)
	takers := pool.New().WithMaxGoroutines(maxDeliveries)
	defer takers.Wait()
	for place, r := range records {
		if r.Owner == p.node.id || r.HandedOver && r.pinnedTo() == p.node.id {
			takers.Go(func() { p.accept(ctx, offer{Place: place, Need: needHeld}) }) // or else an entry or a sweep will
		}
	}
	return err
}

// poke reports whether an owner has heard of the delivery.
func (p *Placement) poke(ctx context.Context, d delivery) bool {
	if p.pokeOwn(d) {
		return true
	}
	_, err := p.node.conn.call(ctx, d.entry.Place.subject(prefixPoke), wire.Marshal(poke{d.entry.Seq, d.ack}))
	return err == nil
}

func (p *Placement) pokeOwn(d delivery) bool {
	s := p.node.owned.get(d.entry.Place)
	return s != nil && s.poked(poke{d.entry.Seq, d.ack})
}
