package queue

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"github.com/sourcegraph/conc"
	"github.com/sourcegraph/conc/panics"
	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Handler is the worker behind a Node.
type Handler interface {
	// Route examines an entry of a session that has no owner.
	Route(ctx context.Context, e *Entry) (Route, error)
	// Serve owns a session until it has released it, returns a *HandOver, or ctx ends.
	Serve(ctx context.Context, s *Session) error
	// ServeTenant runs for each tenant, until ctx ends.
	ServeTenant(ctx context.Context, t *Tenancy)
	// Query answers a signed request that is not logged with a sealed result.
	Query(ctx context.Context, place Place, message []byte) ([]byte, error)
	// Maintain runs beside all else until ctx ends, once the node has taken its sessions back.
	Maintain(ctx context.Context)
	// Leave asks every Serve, running or yet to start, to hand over as soon as it safely can.
	Leave()
	// Load says how busy the worker is.
	Load() Load
}

// A Node is one worker's membership of the fleet, from joining to leaving.
type Node struct {
	conn    *Conn
	id      string
	keep    Retention
	handler Handler
	log     zerolog.Logger
	keys    keyring
	members members
	lease   lease
	orders  orders
	catalog *catalog
	disks   meter
	audits  chan auditLine

	firstTenant      atomic.Value // a string, once the fleet has a tenant
	drained, leaving atomic.Bool
	changed          signal

	// staying ends when the node starts to leave, and ctx when it stops; Run then waits for tasks.
	staying, ctx context.Context
	tasks        conc.WaitGroup

	mu        sync.Mutex
	stopping  bool
	sessions  map[Place]*Session
	tenancies map[string]*Tenancy
}

// NewNode prepares a worker to join. The caller must be the only process with the advert's node id.
func NewNode(conn *Conn, advert wire.Advert, keep Retention) *Node {
	changed := newSignal()
	return &Node{
		conn: conn, id: advert.Node, keep: keep, log: conn.log, changed: changed,
		keys:     keyring{conn: conn, stir: newSignal(), keys: map[wire.PublicKey]cachedKey{}, watchers: map[wire.PublicKey]map[*func()]struct{}{}},
		members:  members{conn: conn, byNode: map[string]*member{}, left: changed},
		lease:    lease{record: leaseRecord{Boot: rand.Text(), Advert: advert.Seal(conn.creds.Signer)}, stir: newSignal(), renewed: make(chan struct{})},
		orders:   orders{stir: newSignal()},
		catalog:  newCatalog(conn),
		disks:    meter{measure: conn.measureDisks},
		audits:   make(chan auditLine, auditBacklog),
		sessions: map[Place]*Session{}, tenancies: map[string]*Tenancy{},
	}
}

// Run joins the fleet, calls ready, and serves until the lease is lost, or
// until parent ends and the sessions have been handed over. It returns when
// every call of the handler has. It may be called once.
func (n *Node) Run(parent context.Context, handler Handler, ready func()) error {
	ctx, stop := context.WithCancel(context.WithoutCancel(parent))
	defer stop()
	staying, leave := context.WithCancel(parent)
	defer leave()
	n.ctx, n.staying, n.handler = ctx, staying, handler
	n.spawn(func() { n.keepAudit(ctx) })

	subs, err := n.join(parent)
	if err == nil {
		ready()
		loops := pool.New().WithContext(ctx).WithCancelOnError().WithFirstError()
		loops.Go(n.keepLease)
		loops.Go(n.followOrders)
		loops.Go(n.keys.watch)
		loops.Go(n.maintain)
		loops.Go(n.awaitLeaving)
		err = loops.Wait()
	}

	unsubscribe(subs...)
	leave()
	stop()
	n.mu.Lock()
	n.stopping = true
	n.mu.Unlock()
	n.tasks.Wait()

	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	if err := n.leave(leaving); err != nil {
		n.log.Warn().Err(err).Msg("left without telling the other workers, who will notice by themselves")
	}
	if parent.Err() != nil {
		return nil
	}
	return err
}

func (n *Node) join(ctx context.Context) (subs []*nats.Subscription, err error) {
	listen := func(subject string, handle nats.MsgHandler) {
		sub, failure := n.conn.nc.Subscribe(subject, handle)
		if err = errors.Join(err, failure); failure == nil {
			subs = append(subs, sub)
		}
	}
	listen(changesTo(prefixLease), func(m *nats.Msg) {
		n.members.observe(stored{Subject: m.Subject, Seq: serverSequence(m, nats.JSSequence), Data: m.Data})
	})
	listen(changesTo(prefixOrder), func(*nats.Msg) { n.orders.stir.send() })
	listen(changesTo(prefixKey), func(*nats.Msg) { n.keys.changed() })
	listen(changesTo(prefixLedger), n.ledgerChanged)
	// A drained node must not seem open for a moment, and no dispatcher may start before its node is a member.
	drain, failure := n.conn.last(ctx, streamControl, join(prefixDrain, n.id))
	n.obey(drain)
	listen(join(prefixOffer, n.id), n.answerOffer)
	if err := errors.Join(failure, n.members.refresh(ctx), n.renew(ctx), n.readOrders(ctx)); err != nil {
		return subs, fmt.Errorf("join the fleet: %w", err)
	}
	n.disks.read(ctx)
	_ = n.conn.nc.Flush() // a connection that is down subscribes again as it comes back
	return subs, err
}

func (n *Node) maintain(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.staying, cancel)()
	if n.takeBack(ctx) == nil { // it fails only if ctx has ended
		n.handler.Maintain(ctx)
	}
	return nil
}

var errLeft = errors.New("the worker has handed over and left")

// awaitLeaving sees the hand-over through. The lease is kept meanwhile, so no peer takes a session too early.
func (n *Node) awaitLeaving(ctx context.Context) error {
	select {
	case <-n.staying.Done():
	case <-ctx.Done():
		return nil
	}
	n.leaving.Store(true)
	n.lease.stir.send()
	n.handler.Leave()
	for n.owns() > 0 && signal(nil).wait(ctx, 5*time.Millisecond) { //nolint:revive // the condition is the work
	}
	return errLeft
}

func (n *Node) owns() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.sessions)
}

// Ready reports whether the node can start jobs: NATS is in reach and the lease is fresh.
func (n *Node) Ready() bool {
	n.lease.mu.Lock()
	defer n.lease.mu.Unlock()
	return n.conn.Connected() && time.Since(n.lease.began) < freshFor && !n.leaving.Load()
}

// spawn runs a task that Run will wait for, unless the node is stopping. A
// panic is logged at once: conc would hide it until shutdown.
func (n *Node) spawn(task func()) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.stopping {
		return false
	}
	n.tasks.Go(func() {
		if p := panics.Try(task); p != nil {
			n.log.Error().Err(p.AsError()).Msg("a task panicked")
		}
	})
	return true
}
