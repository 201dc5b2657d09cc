package queue

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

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
	// Serve owns a session until it has released it, or until ctx ends.
	Serve(ctx context.Context, s *Session) error
	// Query answers a signed request that is not logged with a sealed result.
	Query(ctx context.Context, place Place, message []byte) ([]byte, error)
	// Maintain runs beside all else until ctx ends, once the node has taken its sessions back.
	Maintain(ctx context.Context)
	// Room says how many more sandboxes the worker could keep awake.
	Room() int
}

// A Node is one worker's membership of the fleet, from joining to leaving.
type Node struct {
	conn    *Conn
	id      string
	handler Handler
	log     zerolog.Logger
	keys    keyring
	members members
	lease   lease

	// ctx ends when the node stops; tasks holds the goroutines that Run then waits for.
	ctx   context.Context
	tasks conc.WaitGroup

	mu       sync.Mutex
	stopping bool
	sessions map[Place]*Session
}

// NewNode prepares a worker to join. The caller must be the only process with this id.
func NewNode(conn *Conn, id string, advert *wire.Advert) *Node {
	return &Node{
		conn: conn, id: id, log: conn.log,
		keys:     keyring{conn: conn, keys: map[wire.PublicKey]cachedKey{}},
		members:  members{conn: conn, byNode: map[string]*member{}},
		lease:    lease{record: leaseRecord{Boot: rand.Text(), Advert: advert.Seal(conn.creds.Signer)}, renewed: make(chan struct{})},
		sessions: map[Place]*Session{},
	}
}

// Run joins the fleet, calls ready, and serves until ctx ends or the lease is
// lost. It returns when every call of the handler has. It may be called once.
func (n *Node) Run(parent context.Context, handler Handler, ready func()) error {
	ctx, stop := context.WithCancel(parent)
	defer stop()
	n.ctx, n.handler = ctx, handler

	subs, err := n.join(ctx)
	if err == nil {
		ready()
		loops := pool.New().WithContext(ctx).WithCancelOnError().WithFirstError()
		loops.Go(n.keepLease)
		loops.Go(n.dispatch)
		loops.Go(func(ctx context.Context) error {
			err := n.takeBack(ctx)
			if err == nil {
				handler.Maintain(ctx)
			}
			return err
		})
		err = loops.Wait()
	}

	unsubscribe(subs...)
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
	listen := func(subject, group string, handle nats.MsgHandler) {
		sub, failure := n.conn.nc.QueueSubscribe(subject, group, handle)
		if err = errors.Join(err, failure); failure == nil {
			subs = append(subs, sub)
		}
	}
	listen(prefixChange+".worker.*", "", func(m *nats.Msg) {
		n.members.observe(stored{Subject: m.Subject, Seq: serverSequence(m, nats.JSSequence), Data: m.Data})
	})
	if err := errors.Join(n.members.refresh(ctx), n.renew(ctx)); err != nil {
		return subs, fmt.Errorf("join the fleet: %w", err)
	}
	listen(join(prefixOffer, n.id), "", n.answerOffer)
	// Replies to tenants go back through their account's import, whatever subject they name.
	listen(prefixAdverts+".*.*", "workers", n.answerWith(n.adverts))
	listen(prefixQuery+".*.*.*", "workers", n.answerWith(n.query))
	return subs, errors.Join(err, n.conn.nc.Flush())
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
