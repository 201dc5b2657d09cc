package queue

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A drainOrder tells a node to take no new sessions. It outlasts the node's restarts.
type drainOrder struct {
	Drain bool `msgpack:"drain"`
	// Move, if set, has it also move the sessions whose files it holds. It is new for each order, so that each tries them all.
	Move string `msgpack:"move,omitempty"`
}

// orders follows what operators have told the fleet, of tenants and of drains.
type orders struct {
	conn    *Conn
	members *Members
	lease   *Lease
	tenants *Tenants
	wake    signal

	// standing is nil until the node has had a drain order.
	standing atomic.Pointer[drainOrder]

	mu    sync.Mutex
	after uint64 // how far it has read
}

// follow reads on at each change, and now and then since word of one can be lost.
func (o *orders) follow(ctx context.Context) error {
	for o.wake.wait(ctx, 2*renewEvery) {
		if err := o.read(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (o *orders) read(ctx context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	var failure error
	err := o.conn.store.scanFew(ctx, streamControl, prefixOrder+".>", o.after, func(m stored) bool {
		failure = o.obey(ctx, m)
		if failure == nil {
			o.after = m.Seq
		}
		return failure == nil
	})
	return errors.Join(err, failure)
}

// readDrain reads this node's drain order alone.
func (o *orders) readDrain(ctx context.Context) error {
	m, err := o.conn.store.last(ctx, streamControl, join(prefixDrain, o.members.self))
	if err != nil {
		return err
	}
	return o.obey(ctx, m)
}

func (o *orders) obey(ctx context.Context, m stored) error {
	var tenant Tenant
	var order drainOrder
	switch {
	case strings.HasPrefix(m.Subject, prefixTenant+".") && wire.Unmarshal(m.Data, &tenant) == nil:
		return o.tenants.put(ctx, tenant)
	case strings.HasPrefix(m.Subject, prefixTenant+".") && removalIn(m) != 0:
		o.tenants.remove(strings.TrimPrefix(m.Subject, prefixTenant+"."))
	case m.Subject == join(prefixDrain, o.members.self) && wire.Unmarshal(m.Data, &order) == nil:
		o.setDrain(order)
	}
	return nil
}

func (o *orders) drain() drainOrder { return *cmp.Or(o.standing.Load(), &drainOrder{}) }

func (o *orders) setDrain(order drainOrder) {
	if o.drain() == order {
		return
	}
	o.members.drained.Store(order.Drain)
	o.standing.Store(&order)
	o.conn.log.Info().Str("event", "drain").Bool("drain", order.Drain).Bool("move", order.Move != "").Msg("this node is drained or undrained")
	o.lease.wake.send()
	o.members.changed.send()
}
