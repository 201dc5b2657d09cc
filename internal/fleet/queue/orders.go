package queue

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A drainOrder tells a node to take no new sessions. It outlasts the node's restarts.
type drainOrder struct {
	Drain bool `msgpack:"drain"`
}

// Drain orders a node to give away the sessions that can move and to take no new ones, or lifts that order.
func (c *Conn) Drain(ctx context.Context, node string, drain bool) error {
	return c.put(ctx, join(prefixDrain, node), drainOrder{drain})
}

// orders is how far a node has read what operators have told the fleet.
type orders struct {
	stir signal

	mu    sync.Mutex
	after uint64
}

// followOrders reads on at each change, and now and then since word of one can be lost.
func (n *Node) followOrders(ctx context.Context) error {
	for n.orders.stir.wait(ctx, 2*renewEvery) {
		if err := n.readOrders(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) readOrders(ctx context.Context) error {
	n.orders.mu.Lock()
	defer n.orders.mu.Unlock()
	var failure error
	err := n.conn.scan(ctx, streamControl, prefixOrder+".>", n.orders.after, func(m stored) bool {
		if strings.HasPrefix(m.Subject, prefixTenant+".") && n.FirstTenant() == "" { // before any tenant is served
			var first string
			if first, failure = n.conn.FirstTenant(ctx); failure != nil {
				return false
			}
			n.firstTenant.Store(first)
		}
		n.orders.after = m.Seq
		n.obey(m)
		return true
	})
	return errors.Join(err, failure)
}

// FirstTenant returns the tenant that the fleet began with.
func (n *Node) FirstTenant() string {
	name, _ := n.firstTenant.Load().(string)
	return name
}

func (n *Node) obey(m stored) {
	var tenant Tenant
	var order drainOrder
	switch {
	case strings.HasPrefix(m.Subject, prefixTenant+".") && wire.Unmarshal(m.Data, &tenant) == nil:
		n.welcome(tenant)
	case m.Subject == join(prefixDrain, n.id) && wire.Unmarshal(m.Data, &order) == nil && n.drained.Swap(order.Drain) != order.Drain:
		n.log.Info().Str("event", "drain").Bool("drain", order.Drain).Msg("an operator drained or undrained this node")
		n.lease.stir.send()
		n.changed.send()
	}
}

// Draining reports whether the node takes no new sessions: it has been told to, or is leaving.
func (n *Node) Draining() bool { return n.drained.Load() || n.leaving.Load() }

// AwaitChange returns when the node is drained or undrained, when a peer has
// left, or after a time. It reports false if ctx has ended.
func (n *Node) AwaitChange(ctx context.Context, limit time.Duration) bool {
	return n.changed.wait(ctx, limit)
}
