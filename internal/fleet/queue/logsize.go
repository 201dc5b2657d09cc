package queue

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The server refuses whatever does not fit in a tenant's log, also the cancel that would
// empty it. So workers enlarge a full log, in steps that only a small request fits in.
const (
	// headroomBytes are kept free unasked, for agents that do not ask, until the log has grown by unaskedBytes.
	headroomBytes, unaskedBytes = 16 << 10, 1 << 20
	// reserveBytes is the most that a log grows.
	reserveBytes = 4 << 20
	// askedSlackBytes covers what the server stores beside a request, and a few others that get in first.
	askedSlackBytes = 4 << 10
	// resizeLockAge frees the lock of a worker that died while it resized a log.
	resizeLockAge = 5 * time.Second
)

var errLogFull = OverQuota("the tenant's log of requests is full, which its quota of stored bytes bounds; " +
	"trying again can help once waiting work has run or has been cancelled")

// PassesFullLog reports whether room is made for a request: it stops work, removes a credential, or keeps a sandbox from ending.
func PassesFullLog(e *wire.Envelope) bool {
	var body struct {
		Op     wire.Op     `msgpack:"op"`
		Terms  *wire.Terms `msgpack:"terms"`
		Remove bool        `msgpack:"remove"`
	}
	if wire.Unmarshal(e.Body, &body) != nil {
		return false
	}
	return body.Op == wire.OpCancel || body.Op == wire.OpDestroy || body.Op == wire.OpSignal || body.Op == wire.OpKeep && body.Terms == nil ||
		body.Op == wire.OpCredential && body.Remove
}

// A logSize is what a log holds, its limit now, and the limit that its tenant's quota gives it.
type logSize struct{ used, limit, usual int64 }

// adjustable is false for a log with no limit, and for one whose limit was set by other means.
func (l logSize) adjustable() bool {
	return l.usual > 0 && l.limit >= l.usual && l.limit <= l.usual+reserveBytes
}

// grown returns the limit that leaves so many bytes free, with at most reserve bytes over the usual one.
func (l logSize) grown(free, reserve int64) int64 {
	if !l.adjustable() {
		return l.limit
	}
	return max(l.limit, min(l.used+free, l.usual+reserve))
}

// wanted lowers the limit only far above what is stored: the server would drop the oldest requests to meet it.
func (l logSize) wanted() int64 {
	if l.adjustable() && l.used <= l.usual/4 {
		return l.usual
	}
	return l.grown(headroomBytes, unaskedBytes)
}

func (t *Tenancy) usualLogBytes() int64 { return Tenant{Quotas: t.Quotas()}.logBytes() }

// resizeLog holds a lock across the fleet. A stream's settings have no
// compare-and-set, and a limit from a stale reading could be below what is stored.
func (t *Tenancy) resizeLog(ctx context.Context, limitFor func(logSize) int64) (err error) {
	conn := t.node.conn
	take := write{stream: streamControl, subject: join(prefixResize, t.Name), data: []byte(rand.Text()), ttl: resizeLockAge}
	lock, err := backoff.Retry(ctx, func() (stored, error) {
		lock, won, err := conn.store.swap(ctx, take)
		if err == nil && !won {
			return lock, errors.New("another worker is resizing the log")
		}
		return lock, backoff.Permanent(err)
	}, doubling(40*time.Millisecond))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.store.remove(ctx, streamControl, lock.Seq, false)) }()

	log, err := conn.js.Stream(ctx, streamRequests(t.Name))
	if err != nil {
		return err
	}
	config := log.CachedInfo().Config
	limit := limitFor(logSize{int64(log.CachedInfo().State.Bytes), config.MaxBytes, t.usualLogBytes()})
	if limit != config.MaxBytes {
		config.MaxBytes = limit
		_, err = conn.js.UpdateStream(ctx, config)
	}
	return err
}
