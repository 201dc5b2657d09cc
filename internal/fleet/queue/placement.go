package queue

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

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
	// Force lets any worker take the session if its node is gone.
	Force bool
	// Refuse stores a refusal unless the request has been claimed, and reports
	// whether the entry is settled.
	Refuse func(ctx context.Context, why *wire.Error) (bool, error)
}

const (
	// graceDeliveries is how often an entry comes round, which takes about two
	// seconds, before it is refused for want of a capable worker.
	graceDeliveries = 5
	// successorPatience is how long work that a worker left behind waits for another to come.
	successorPatience = 20 * time.Second
	// offerPatience is how long a worker that hangs can hold up a new session.
	offerPatience = time.Second
)

var errNoOwner = errors.New("no worker can take the session now")

// place finds an owner for the session of an entry that nobody answers for, or
// else settles the entry. After an error the entry must come round again.
func (n *Node) place(ctx context.Context, d delivery) error {
	route, err := n.handler.Route(ctx, d.entry)
	if err != nil {
		return err
	}
	if route.Settled {
		n.conn.ack(d.ack)
		return nil
	}
	record, _, err := n.conn.readRecord(ctx, d.entry.Place)
	if err != nil {
		return err
	}

	holder := record.Holder()
	alive := false
	if holder != "" {
		if alive, err = n.members.alive(ctx, holder); err != nil {
			return err
		}
	}
	o, taken := offer{Place: d.entry.Place}, false
	switch stranded := !alive && record.pinnedTo() != ""; {
	case alive:
		o.Need = needHeld
		taken = n.offer(ctx, holder, o)
	case !stranded:
		// If the worker that an earlier owner had in mind is gone, any will do, and refuse what it must.
		candidates := n.capable(route.Profile, max(route.Protocol, record.Protocol))
		if len(candidates) == 0 {
			candidates = n.capable(route.Profile, route.Protocol)
		}
		taken = n.offerAround(ctx, n.serving(candidates, route.Profile, o.Place.Tenant), o)
	case route.Force:
		o.Force = d.entry.Seq
		taken = n.offerAround(ctx, n.capable(anyProfile, route.Protocol), o) // the profile may have gone with the node
	}
	if taken && n.poke(ctx, d) {
		return nil
	}

	why, err := n.whyRefuse(ctx, d, route, record, alive)
	if why == nil {
		return cmp.Or(err, errNoOwner)
	}
	if settled, err := route.Refuse(ctx, why); !settled {
		return cmp.Or(err, errNoOwner)
	}
	n.conn.ack(d.ack)
	return nil
}

// whyRefuse returns nil if an entry that found no owner should go on waiting.
func (n *Node) whyRefuse(ctx context.Context, d delivery, route Route, record Record, held bool) (*wire.Error, error) {
	if node := record.pinnedTo(); node != "" || held {
		if time.Now().Before(route.Deadline(record)) {
			return nil, nil
		}
		return wire.Errorf(wire.CodeSessionUnavailable,
			"the session is on node %s, which did not answer before the start deadline; try again when it is back, or give up its files with destroy --force",
			cmp.Or(node, record.Owner)), nil
	}
	if d.count < graceDeliveries || record.unfinished() && n.members.sinceOneLeft() < successorPatience {
		return nil, nil
	}
	if err := n.members.refresh(ctx); err != nil || len(n.capable(route.Profile, route.Protocol)) > 0 {
		return nil, err
	}
	newest := 0
	for _, m := range n.members.live() {
		if m.advert.Profile(route.Profile) != nil {
			newest = max(newest, m.advert.Protocol)
		}
	}
	switch {
	case newest >= route.Protocol:
		return wire.Errorf(wire.CodeFleetUnavailable, "every worker that could serve the profile %.80q is draining; nothing ran", route.Profile), nil
	case newest > 0:
		return wire.UnsupportedProtocol(route.Protocol, newest), nil
	}
	return wire.Errorf(wire.CodeNotFound, "no worker serves the profile %.80q", route.Profile), nil
}

// anyProfile is a name that no request can give.
const anyProfile = "\x00"

// capable lists the workers that would take a new session: first those that are
// not full, then those with room, then by newest protocol, then by most room.
func (n *Node) capable(profile string, protocol int) []string {
	live := slices.DeleteFunc(n.members.live(), func(m member) bool {
		return m.lease.Draining || m.node == n.id && n.Draining() || m.advert.Protocol < protocol ||
			profile != anyProfile && m.advert.Profile(profile) == nil
	})
	ease := func(m member) int {
		if m.lease.Full {
			return -1
		}
		return min(max(m.lease.Room, 0), 1)
	}
	slices.SortStableFunc(live, func(a, b member) int {
		return cmp.Or(cmp.Compare(ease(b), ease(a)), cmp.Compare(b.advert.Protocol, a.advert.Protocol), cmp.Compare(b.lease.Room, a.lease.Room))
	})
	nodes := make([]string, len(live))
	for i, m := range live {
		nodes[i] = m.node
	}
	return nodes
}

// serving keeps the nodes whose profile serves a tenant. If none does it keeps all, and the one that is chosen refuses.
func (n *Node) serving(nodes []string, profile, tenant string) []string {
	serves := map[string]bool{}
	for _, m := range n.members.live() {
		p := m.advert.Profile(profile)
		serves[m.node] = p != nil && p.Audience.Includes(tenant, n.FirstTenant())
	}
	if some := slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return !serves[node] }); len(some) > 0 {
		return some
	}
	return nodes
}

// An offer asks a worker to take a session.
type offer struct {
	Place Place `msgpack:"place"`
	Need  need  `msgpack:"need,omitempty"`
	// Force is the sequence of a forced destroy, which gives up the session's sandbox.
	Force uint64 `msgpack:"force,omitempty"`
}

// A need says how hard an offer presses. Leases lag, so the worker itself says whether it has room.
type need int

const (
	needRoom need = iota // only if it is not full
	needAny              // unless it is draining
	needHeld             // the session is its own already
)

// offerAround offers a session to each worker in turn, and if all are full makes one take it.
func (n *Node) offerAround(ctx context.Context, nodes []string, o offer) bool {
	for _, o.Need = range []need{needRoom, needAny} {
		for _, node := range nodes {
			if (o.Need == needAny || len(nodes) > 1) && n.offer(ctx, node, o) {
				return true
			}
		}
	}
	return false
}

// offer reports whether the session has an owner now, the given node or another.
func (n *Node) offer(ctx context.Context, node string, o offer) bool {
	n.members.placed(node)
	if node == n.id {
		return n.accept(ctx, o)
	}
	ctx, cancel := context.WithTimeout(ctx, offerPatience)
	defer cancel()
	reply, err := n.conn.call(ctx, join(prefixOffer, node), wire.Marshal(o))
	return err == nil && len(reply.Data) > 0
}

func (n *Node) accept(ctx context.Context, o offer) bool {
	if o.Need < needHeld && n.Draining() || o.Need < needAny && n.handler.Load().Full {
		return false
	}
	err := n.take(ctx, o)
	return err == nil || errors.Is(err, ErrNotOwner)
}

func (n *Node) answerOffer(m *nats.Msg) {
	var o offer
	if wire.Unmarshal(m.Data, &o) != nil {
		return
	}
	n.spawn(func() {
		_ = m.Respond(yesOrNo(n.accept(n.ctx, o))) // the entry comes round again
	})
}
