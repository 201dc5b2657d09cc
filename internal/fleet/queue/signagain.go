package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// SignRecordsAgain signs with the connection's own key the sessions' records, the notes of abandoned sandboxes and the snapshots'
// rows that another key signed. For the shared key it signs the unsigned records too. Owners keep their sessions, and it can be repeated.
//
// It must come after NATS has dropped that key, and before the key's revocation is complete.
func (c *Conn) SignRecordsAgain(ctx context.Context, key *wire.KeyRecord) (signed int, err error) {
	if key.Key == c.creds.Record.Key {
		return 0, errors.New("a key cannot sign again what it signed itself")
	}
	due := func(m stored) bool {
		if signer := wire.RecordSigner(m.Data); signer != nil {
			return signer.Key == key.Key
		}
		_, isRecord := m.under(prefixRecord)
		return isRecord && key.Role == wire.RoleWorker && key.Name == wire.SharedWorkerName
	}
	for _, prefix := range []string{prefixRecord, prefixAbandoned} {
		count, err := c.signAllAgain(ctx, streamControl, prefix, due)
		if signed += count; err != nil {
			return signed, fmt.Errorf("sign the sessions' records again: %w", err)
		}
	}
	count, err := c.SnapshotIndex().signAgain(ctx, due)
	if err != nil {
		return signed + count, fmt.Errorf("sign the snapshots' records again: %w", err)
	}
	return signed + count, nil
}

// signAllAgain goes through the stream in parts, so that each has a deadline of its own.
func (c *Conn) signAllAgain(ctx context.Context, stream, prefix string, due func(stored) bool) (_ int, err error) {
	var signed atomic.Int64
	for after, read := uint64(0), batchSize; read == batchSize && err == nil; {
		read = 0
		err = withinStep(ctx, func(ctx context.Context) error {
			writers := pool.New().WithMaxGoroutines(mergesAtOnce).WithErrors().WithFirstError()
			err := c.store.scan(ctx, stream, prefix+".>", after, func(m stored) bool {
				after, read = m.Seq, read+1
				if due(m) {
					writers.Go(func() error { return c.signAgain(ctx, stream, m.Subject, due, &signed) })
				}
				return read < batchSize
			})
			return cmp.Or(writers.Wait(), err)
		})
	}
	return int(signed.Load()), err
}

// signAgain changes only the seal. A record that is refused stays so.
func (c *Conn) signAgain(ctx context.Context, stream, subject string, due func(stored) bool, signed *atomic.Int64) error {
	m, err := c.store.last(ctx, stream, subject) // a scan does not give the header as it is stored
	for err == nil && m.Seq != 0 && due(m) {
		data, ttl := c.unsealed(stream, m)
		if data == nil {
			return nil // it must not hold up a revocation
		}
		w := c.sealed(subject, m.Seq, data, ttl)
		w.stream = stream
		var won bool
		if m, won, err = c.store.swap(ctx, w); won {
			signed.Add(1)
		}
	}
	return err
}

// unsealed returns what a signed message holds and how long it is kept, or nil if it is refused.
func (c *Conn) unsealed(stream string, m stored) (data []byte, ttl time.Duration) {
	if stream == streamSnapshots {
		return c.SnapshotIndex().open("", m).Data, 0
	}
	v, _ := openRecord(c.creds.Trust, m)
	if _, isNote := m.under(prefixAbandoned); isNote {
		return v.data, abandonedAge
	}
	return v.data, v.record.ttl()
}
