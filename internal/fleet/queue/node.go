package queue

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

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

// A Node is one worker's membership of the fleet, from joining to leaving. Its parts are safe for concurrent use.
type Node struct {
	Slots       *Slots
	Lease       *Lease
	Keys        *Keyring
	AuditLog    *AuditLog
	Members     *Members
	Placement   *Placement
	Catalog     *Catalog
	Memory      *Memory
	Departures  Departures
	Moves       Moves
	Tenants     *Tenants
	Revocations *RevocationKeeper
	// SnapshotBytes, if it is set before Run, says how much of a tenant's quota its snapshots take.
	SnapshotBytes func(ctx context.Context, tenant string) (int64, error)

	conn    *Conn
	id      string
	keep    Retention
	handler Handler
	log     zerolog.Logger
	orders  *orders
	owned   *ownedSessions
	disks   meter
	// advertsCut logs once that agents get only some of the adverts.
	advertsCut sync.Once
	refused    sync.Map                   // a Place to the revision of its record that was last reported
	unfit      atomic.Pointer[wire.Error] // set while a NATS server is

	// staying ends when the node starts to leave, and ctx when it stops; Run then waits for tasks.
	staying, ctx context.Context
	tasks        conc.WaitGroup

	mu       sync.Mutex
	stopping bool
}

// NewNode prepares a worker to join. The caller must be the only process with the advert's node id.
func NewNode(conn *Conn, advert wire.Advert, keep Retention) *Node {
	n := &Node{
		Keys: newKeyring(conn), AuditLog: newAuditLog(conn), Members: newMembers(conn, advert.Node), Catalog: newCatalog(conn, false),
		conn: conn, id: advert.Node, keep: keep, log: conn.log, disks: meter{measure: conn.Servers().measureDisks},
	}
	n.Lease = &Lease{
		conn: conn, members: n.Members, load: n.load,
		record: leaseRecord{Boot: rand.Text(), Advert: advert.Seal(conn.creds.Signer)}, wake: newSignal(), renewed: make(chan struct{}),
	}
	n.Memory = &Memory{node: n.id, log: n.log}
	n.Departures, n.Moves = Departures{n.Memory}, Moves{n}
	n.Catalog.onRefused, n.Catalog.elsewhere = n.reportRefused, &elsewhere{self: n.id}
	n.Tenants = &Tenants{node: n, byName: map[string]*Tenancy{}}
	n.Slots = &Slots{conn: conn, tenants: n.Tenants}
	n.Revocations = &RevocationKeeper{conn: conn, members: n.Members, wake: newSignal()}
	n.Placement = &Placement{node: n}
	n.orders = &orders{conn: conn, members: n.Members, lease: n.Lease, tenants: n.Tenants, wake: newSignal()}
	n.owned = &ownedSessions{node: n, ended: newSignal(), byPlace: map[Place]*Session{}}
	return n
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
	n.spawn(func() { n.AuditLog.run(ctx) })

	// A key that is shut out ends the node as a crash would, with no hand-over, for which it could store nothing.
	working, shutOut := context.WithCancel(ctx)
	defer shutOut()
	joining, endJoining := context.WithCancel(parent)
	defer endJoining()
	var refusal error
	n.spawn(func() {
		refusal = n.conn.awaitShutOut(ctx)
		shutOut()
		endJoining()
	})
	subs, err := n.join(joining)
	if err == nil {
		ready()
		loops := pool.New().WithContext(working).WithCancelOnError().WithFirstError()
		loops.Go(n.Lease.keep)
		loops.Go(n.orders.follow)
		loops.Go(n.Keys.watch)
		loops.Go(n.Revocations.follow)
		loops.Go(n.watchServers)
		loops.Go(n.owned.catchUp)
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
	if err := n.Lease.leave(leaving); err != nil {
		n.log.Warn().Err(err).Msg("left without telling the other workers, who will notice by themselves")
	}
	if parent.Err() != nil {
		return nil
	}
	if refusal != nil {
		n.log.Error().Str("event", "key_revoked").Msg("this worker's key is shut out of the fleet")
		return refusal
	}
	return err
}

func (n *Node) join(ctx context.Context) (subs []*nats.Subscription, err error) {
	listen := func(subject string, handle nats.MsgHandler) {
		sub, failure := n.conn.nc.Subscribe(subject, handle)
		err = errors.Join(err, failure)
		if failure == nil {
			subs = append(subs, sub)
		}
	}
	listen(changesTo(prefixLease), func(m *nats.Msg) {
		n.Members.observe(stored{Subject: m.Subject, Seq: serverSequence(m, nats.JSSequence), Data: m.Data})
	})
	listen(changesTo(prefixOrder), func(*nats.Msg) { n.orders.wake.send() })
	listen(changesTo(prefixKey), func(m *nats.Msg) {
		n.Revocations.heard(m.Data)
		n.Keys.changed()
	})
	listen(changesTo(prefixWithdrawal), func(m *nats.Msg) { n.Revocations.heard(m.Data) })
	listen(changesTo(prefixLedger), n.Tenants.ledgerChanged)
	// A drained node must not seem open for a moment, and no dispatcher may start before its node is a member.
	failure := errors.Join(n.Revocations.restate(ctx), n.orders.readDrain(ctx))
	listen(join(prefixOffer, n.id), n.Placement.answerOffer)
	if err := errors.Join(failure, n.Members.refresh(ctx), n.Lease.renew(ctx), n.orders.read(ctx)); err != nil {
		return subs, fmt.Errorf("join the fleet: %w", err)
	}
	n.disks.read(ctx)
	sub, failure := n.conn.nc.QueueSubscribe(subjectCatalog, "workers", n.answerWith(n.catalogPage))
	if failure != nil {
		return subs, failure
	}
	subs = append(subs, sub)
	_ = n.conn.nc.Flush() // a connection that is down subscribes again as it comes back
	return subs, err
}

func (n *Node) maintain(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.staying, cancel)()
	if n.Placement.takeBack(ctx) == nil { // it fails only if ctx has ended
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
	n.Members.leaving.Store(true)
	n.Lease.wake.send()
	n.handler.Leave()
	n.owned.awaitNone(ctx)
	return errLeft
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
