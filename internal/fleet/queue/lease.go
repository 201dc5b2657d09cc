package queue

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	renewEvery = 3 * time.Second
	// freshFor is how long after a renewal began its worker may start jobs.
	freshFor = 3 * renewEvery
	// deadAfter is how many of a worker's own renewals a peer may miss. No
	// clocks are compared, and an outage of NATS ages nobody.
	deadAfter = 5
	// unconfirmedDelay is how soon an entry comes again that arrived between a reconnection and the next renewal.
	unconfirmedDelay = 100 * time.Millisecond
)

// Why a node stops being a member.
var (
	ErrDeclaredDead = errors.New("this worker's lease ran out, and its peers declared it dead")
	errNodeInUse    = errors.New("another worker has joined with this node id: two state directories hold the same node file")
)

// A leaseRecord says that a node is alive, and what it serves.
type leaseRecord struct {
	// Boot is new for each time that the node joins.
	Boot    string `msgpack:"boot"`
	Renewal uint64 `msgpack:"renewal"`
	// Gone is set by the node as it leaves, or by a peer.
	Gone     bool `msgpack:"gone,omitempty"`
	Draining bool `msgpack:"draining,omitempty"`
	Load     `msgpack:"load,noinline"`
	Advert   []byte `msgpack:"advert,omitempty"`
}

// A Load says how busy a worker is.
type Load struct {
	// Room is how many more sandboxes it could keep awake without stopping one.
	Room int `msgpack:"room"`
	// Places is how many more sessions could start a job at once. Below zero, it counts those that wait.
	Places int `msgpack:"places,omitempty"`
	// Scarcity is from 0, with memory and disk to spare, to MaxScarcity, with none left of one.
	Scarcity int `msgpack:"scarcity,omitempty"`
	// FullDisk is a path on a disk of its host that is too full for new sessions, if one is.
	FullDisk string `msgpack:"full_disk,omitempty"`
	// Full says that a new session's first job would have to wait.
	Full    bool                  `msgpack:"full,omitempty"`
	Awake   int                   `msgpack:"awake,omitempty"`
	Tenants map[string]TenantLoad `msgpack:"tenants,omitempty"`
}

// MaxScarcity is small, so that hosts which are nearly alike count as equal.
const MaxScarcity = 10

// A TenantLoad counts one tenant's jobs on one worker.
type TenantLoad struct {
	Running int `msgpack:"running,omitempty"`
	Waiting int `msgpack:"waiting,omitempty"`
	// Open counts all requests that the worker has read and not yet answered.
	Open int `msgpack:"open,omitempty"`
}

func (r leaseRecord) write(node string, expect uint64) write {
	w := write{stream: streamControl, subject: join(prefixLease, node), expect: expect, data: wire.Marshal(r)}
	if r.Gone {
		w.ttl = tombstoneAge
	}
	return w
}

// A Lease is a node's own membership. It may start jobs only while that is fresh.
type Lease struct {
	conn    *Conn
	members *Members
	load    func() Load

	record   leaseRecord
	revision uint64
	wake     signal // asks for a renewal now

	mu      sync.Mutex
	began   time.Time     // of the last renewal that succeeded
	renewed chan struct{} // closed at the next
	// reconnects is how many the connection had made when that renewal began.
	reconnects uint64
}

// renew writes the lease. The first time it replaces whatever is there: holding
// the state directory's lock proves that the node's predecessor is gone.
func (l *Lease) renew(ctx context.Context) error {
	l.record.Renewal++
	l.record.Load, l.record.Draining = l.load(), l.members.Draining()
	for {
		began, reconnects := time.Now(), l.conn.nc.Stats().Reconnects
		w := l.record.write(l.members.self, l.revision)
		w.noticeRestore = true
		m, won, err := l.conn.store.swap(ctx, w)
		if errors.Is(err, errRestored) { // all that the node remembers of the streams is void
			l.conn.log.Warn().Str("event", "restored").Msg("NATS has gone back to an earlier state")
			return ErrDeclaredDead
		}
		if err != nil {
			return err
		}
		l.revision = m.Seq
		if won {
			l.members.observe(m)
			l.noteRenewal(began, reconnects)
			return nil
		}
		if l.record.Renewal == 1 {
			continue
		}
		var theirs leaseRecord
		if wire.Unmarshal(m.Data, &theirs) == nil && theirs.Boot != l.record.Boot {
			return errNodeInUse
		}
		return ErrDeclaredDead
	}
}

func (l *Lease) noteRenewal(began time.Time, reconnects uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.renewed)
	l.began, l.reconnects, l.renewed = began, reconnects, make(chan struct{})
}

// keep renews until ctx ends, and declares dead the peers that do not.
func (l *Lease) keep(ctx context.Context) error {
	tick := time.NewTicker(renewEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-l.wake:
			if err := l.renew(ctx); err != nil {
				return err
			}
			continue
		case <-tick.C:
		}
		if err := l.renew(ctx); err != nil {
			return err
		}
		for _, silent := range l.members.age() {
			gone := leaseRecord{Boot: silent.lease.Boot, Gone: true}
			m, won, err := l.conn.store.swap(ctx, gone.write(silent.node, silent.revision))
			if err != nil {
				return err
			}
			m.Subject = join(prefixLease, silent.node) // also when nothing is stored there
			l.members.observe(m)
			if won {
				l.conn.log.Warn().Str("peer", silent.node).Msg("declared a silent worker dead")
			}
		}
	}
}

// leave tells peers at once that the node's sessions need a new owner.
func (l *Lease) leave(ctx context.Context) error {
	// A renewal that was cut short may have been stored all the same.
	m, err := l.conn.store.last(ctx, streamControl, join(prefixLease, l.members.self))
	var current leaseRecord
	if err != nil || wire.Unmarshal(m.Data, &current) != nil || current.Boot != l.record.Boot {
		return err
	}
	_, _, err = l.conn.store.swap(ctx, leaseRecord{Boot: current.Boot, Gone: true}.write(l.members.self, m.Seq))
	return err
}

// Await returns once the lease is fresh. It belongs after a claim and
// right before the start: a worker that was paused in between may have been replaced.
func (l *Lease) Await(ctx context.Context) error {
	return l.awaitRenewal(ctx, func(began time.Time) bool { return time.Since(began) < freshFor && l.confirmed() })
}

// confirmed reports whether the lease has been renewed since the connection last broke, which
// shows that NATS was not restored from a back-up meanwhile. If it has not, it asks for a renewal.
func (l *Lease) confirmed() bool {
	reconnects := l.conn.nc.Stats().Reconnects
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reconnects != reconnects {
		l.wake.send()
	}
	return l.reconnects == reconnects
}

func (l *Lease) awaitConfirmed(ctx context.Context) error {
	return l.awaitRenewal(ctx, func(time.Time) bool { return l.confirmed() })
}

// awaitRenewal returns once a condition holds, which is told when the last renewal began.
func (l *Lease) awaitRenewal(ctx context.Context, holds func(began time.Time) bool) error {
	for {
		l.mu.Lock()
		began, renewed := l.began, l.renewed
		l.mu.Unlock()
		if holds(began) {
			return context.Cause(ctx)
		}
		select {
		case <-renewed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// lapsed reports whether the node has been unable to renew for as long as its peers would wait.
func (l *Lease) lapsed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.began) > deadAfter*renewEvery
}

// Ready reports whether the node can start jobs: NATS is in reach and the lease is fresh.
func (l *Lease) Ready() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conn.Connected() && time.Since(l.began) < freshFor && !l.members.leaving.Load()
}
