package queue

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Nodes is an operator's view of the workers.
type Nodes struct{ conn *Conn }

// A Worker is a node as its lease describes it.
type Worker struct {
	Node string
	// Advert is nil if the node has left, or has been declared dead.
	Advert   *wire.Advert
	Draining bool
	Load
	// Renewed is by the server's clock.
	Renewed time.Time
}

// Silent reports whether a worker's lease has gone unrenewed for so long that it starts no job.
func (w Worker) Silent() bool { return time.Since(w.Renewed) > freshFor }

// List returns the nodes that are members, or were in the last day.
func (n Nodes) List(ctx context.Context) ([]Worker, error) {
	view := newMembers(n.conn, "")
	err := view.refresh(ctx)
	var workers []Worker
	for _, m := range view.inOrder {
		workers = append(workers, Worker{Node: m.node, Advert: m.advert, Draining: m.lease.Draining, Load: m.lease.Load, Renewed: m.renewed})
	}
	return workers, err
}

// Drain orders a node to give away the sessions that can move and to take no new ones, or lifts that order.
func (n Nodes) Drain(ctx context.Context, node string, drain bool) error {
	return put(ctx, n.conn.store, join(prefixDrain, node), drainOrder{Drain: drain})
}

// OrderMove is Drain, and also has the node move the sessions whose files it holds.
func (n Nodes) OrderMove(ctx context.Context, node string) error {
	return put(ctx, n.conn.store, join(prefixDrain, node), drainOrder{Drain: true, Move: rand.Text()})
}

// MoveOrder names the order of OrderMove that a node is under. It is empty if there is none.
func (n Nodes) MoveOrder(ctx context.Context, node string) (string, error) {
	m, err := n.conn.store.last(ctx, streamControl, join(prefixDrain, node))
	var order drainOrder
	if err == nil && m.Seq != 0 {
		err = wire.Unmarshal(m.Data, &order)
	}
	return order.Move, err
}

// Await returns once a condition holds of the nodes. It tests that at each change of a lease, and
// now and then, since word of a change can be lost and a node falls silent without one.
func (n Nodes) Await(ctx context.Context, holds func([]Worker) bool) error {
	changed := newSignal()
	sub, err := n.conn.nc.Subscribe(changesTo(prefixLease), func(*nats.Msg) { changed.send() })
	if err != nil {
		return err
	}
	defer unsubscribe(sub)
	for {
		if workers, err := n.List(ctx); err != nil || holds(workers) {
			return err
		}
		if !changed.wait(ctx, time.Second) {
			return context.Cause(ctx)
		}
	}
}
