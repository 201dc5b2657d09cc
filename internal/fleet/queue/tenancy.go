package queue

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/time/rate"
)

// A Tenancy is one node's service of one tenant. Each has its own dispatcher
// and subscriptions, so that a flood from one holds up no other.
type Tenancy struct {
	Name string
	// Changed gets word when the quotas, or another node's share of the running jobs, may have changed.
	Changed chan struct{}

	node   *Node
	quotas atomic.Pointer[Quotas]
	// log is over its limit when it is crowded, and shut says that it is left to fill. Measuring stored sets both.
	stored, log meter
	shut        atomic.Bool
	// erasures paces the erasing of settled entries, which holds the whole log up.
	erasures *rate.Limiter
	// stopServing is nil while the tenant is removed.
	stopServing context.CancelFunc
}

// Quotas returns the tenant's quotas as they are now.
func (t *Tenancy) Quotas() Quotas { return *t.quotas.Load() }

func newTenancy(n *Node, tenant Tenant) *Tenancy {
	t := &Tenancy{Name: tenant.Name, Changed: newSignal(), node: n, erasures: rate.NewLimiter(erasuresPerSecond, erasureBurst)}
	t.quotas.Store(&tenant.Quotas)
	t.stored.measure = t.measure
	return t
}

// start serves the tenant in the background, until the node stops.
func (t *Tenancy) start() {
	t.node.spawn(func() { t.node.handler.ServeTenant(t.node.ctx, t) })
	t.resume()
}

// resume answers the tenant's agents and dispatches their requests, unless the node is doing so.
func (t *Tenancy) resume() {
	if t.stopServing != nil {
		return
	}
	n := t.node
	served, stop := context.WithCancel(n.ctx)
	t.stopServing = stop
	// Replies to tenants go back through their account's import, whatever subject they name.
	adverts, err1 := n.conn.nc.QueueSubscribe(join(prefixAdverts, t.Name, "*"), "workers", n.answerWith(t.adverts))
	queries, err2 := n.conn.nc.QueueSubscribe(join(prefixQuery, t.Name, "*", "*"), "workers", n.answerWith(t.query))
	if !n.spawn(func() {
		defer unsubscribe(adverts, queries)
		defer func() { <-served.Done() }() // a node that is leaving still answers
		ctx, cancel := context.WithCancel(n.staying)
		defer cancel()
		defer context.AfterFunc(served, cancel)()
		if err := errors.Join(err1, err2, t.serve(ctx)); err != nil && ctx.Err() == nil {
			n.log.Error().Err(err).Str("tenant", t.Name).Msg("cannot serve a tenant")
		}
	}) {
		unsubscribe(adverts, queries)
	}
}

func (t *Tenancy) serve(ctx context.Context) error {
	n := t.node
	if err := n.conn.persist(ctx, "set up the streams of tenant "+t.Name, func(ctx context.Context) error {
		return n.conn.Streams().ensureTenant(ctx, Tenant{Name: t.Name, Quotas: t.Quotas()}, tuning{}, tuning{age: n.keep.Results})
	}); err != nil {
		return err
	}
	t.stored.read(ctx)
	return t.dispatch(ctx)
}

// WaitingElsewhere counts the tenant's jobs that wait on other nodes, as of their last renewals.
func (t *Tenancy) WaitingElsewhere() int { return t.node.Members.waitingElsewhere(t.Name) }
