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
	Deadline time.Time
	// Force lets any worker take the session if its node is gone.
	Force bool
	// Refuse stores a refusal unless the request has been claimed, and reports
	// whether the entry is settled.
	Refuse func(ctx context.Context, why *wire.Error) (bool, error)
}

// graceDeliveries is how often an entry comes round, which takes about two
// seconds, before it is refused for want of a capable worker.
const graceDeliveries = 5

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

	o := offer{Place: d.entry.Place}
	holder := cmp.Or(record.pinnedTo(), record.Owner)
	alive := false
	if holder != "" {
		if alive, err = n.members.alive(ctx, holder); err != nil {
			return err
		}
	}
	var candidates []string
	switch stranded := !alive && record.pinnedTo() != ""; {
	case alive:
		candidates = []string{holder}
	case !stranded:
		candidates = n.capable(route)
	case route.Force:
		candidates, o.Force = n.capable(route), d.entry.Seq
	}
	for _, node := range candidates {
		if n.offer(ctx, node, o) && n.poke(ctx, d) {
			return nil
		}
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
		if time.Now().Before(route.Deadline) {
			return nil, nil
		}
		return wire.Errorf(wire.CodeSessionUnavailable,
			"the session is on node %s, which did not answer before the start deadline; try again when it is back, or give up its files with destroy --force",
			cmp.Or(node, record.Owner)), nil
	}
	if d.count < graceDeliveries {
		return nil, nil
	}
	if err := n.members.refresh(ctx); err != nil || len(n.capable(route)) > 0 {
		return nil, err
	}
	newest := 0
	for _, m := range n.members.live() {
		if m.advert.Profile(route.Profile) != nil {
			newest = max(newest, m.advert.Protocol)
		}
	}
	if newest > 0 {
		return wire.UnsupportedProtocol(route.Protocol, newest), nil
	}
	return wire.Errorf(wire.CodeNotFound, "no worker serves the profile %.80q", route.Profile), nil
}

// capable lists the workers that can serve a route: first those with room,
// then by newest protocol, then by most room.
func (n *Node) capable(route Route) []string {
	live := slices.DeleteFunc(n.members.live(), func(m member) bool {
		return m.advert.Protocol < route.Protocol || m.advert.Profile(route.Profile) == nil
	})
	slices.SortStableFunc(live, func(a, b member) int {
		return cmp.Or(
			cmp.Compare(min(max(b.lease.Room, 0), 1), min(max(a.lease.Room, 0), 1)),
			cmp.Compare(b.advert.Protocol, a.advert.Protocol),
			cmp.Compare(b.lease.Room, a.lease.Room))
	})
	nodes := make([]string, len(live))
	for i, m := range live {
		nodes[i] = m.node
	}
	return nodes
}

// An offer asks a worker to take a session.
type offer struct {
	Place Place `msgpack:"place"`
	// Force is the sequence of a forced destroy, which gives up the session's sandbox.
	Force uint64 `msgpack:"force,omitempty"`
}

// offer reports whether the session has an owner now, the given node or another.
func (n *Node) offer(ctx context.Context, node string, o offer) bool {
	n.members.placed(node)
	if node == n.id {
		return n.accept(ctx, o)
	}
	reply, err := n.conn.call(ctx, join(prefixOffer, node), wire.Marshal(o))
	return err == nil && len(reply.Data) > 0
}

func (n *Node) accept(ctx context.Context, o offer) bool {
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
