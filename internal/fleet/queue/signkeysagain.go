package queue

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"sync"

	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// SignAgain replaces the keys' records and the withdrawals that an operator signed with ones that seal signs, and returns those
// records. It must come after NATS has dropped that operator, and before the revocation is complete. It can be repeated.
func (d Directory) SignAgain(ctx context.Context, operator wire.PublicKey, seal func(wire.KeyRecord) []byte) (keys []*wire.KeyRecord, err error) {
	var mu sync.Mutex
	writers := pool.New().WithMaxGoroutines(mergesAtOnce).WithErrors().WithFirstError()
	replace := func(m stored, sealed []byte, key *wire.KeyRecord) {
		writers.Go(func() error {
			wrote, err := d.conn.store.putUnless(ctx, m.Subject, sealed, func(current []byte) bool { return !bytes.Equal(current, m.Data) })
			mu.Lock()
			defer mu.Unlock()
			if wrote && key != nil {
				keys = append(keys, key)
			}
			return err
		})
	}
	err1 := d.conn.store.scan(ctx, streamControl, prefixKey+".*", 0, func(m stored) bool {
		if wire.PeekKeyRecord(wire.PeekKeyRecord(m.Data).Issuer).Key != operator {
			return true
		}
		if key, err := d.openKey(m.Data); err == nil && m.Subject == join(prefixKey, key.Key.String()) {
			key.Version = min(key.Version, math.MaxUint64-1) + 1
			replace(m, seal(*key), key)
		}
		return true
	})
	err2 := d.conn.store.scan(ctx, streamControl, prefixWithdrawal+".*.*", 0, func(m stored) bool {
		if w, err := d.conn.creds.Trust.OpenWithdrawal(m.Data); err == nil && wire.SignerOf(m.Data) == operator {
			replace(m, w.Seal(d.conn.creds.Signer), nil)
		}
		return true
	})
	err = cmp.Or(writers.Wait(), err1, err2)
	return keys, err
}

// Now returns a time that is later than that of all stored results. Each stream goes by the clock of its own leader.
func (s Streams) Now(ctx context.Context) (now wire.Instant, err error) {
	err = s.conn.persist(ctx, "ask the servers for the time", func(ctx context.Context) error {
		streams, err := s.resultStreams(ctx)
		if err != nil {
			return err
		}
		control, err := s.conn.js.Stream(ctx, streamControl)
		if err != nil {
			return err
		}
		for _, info := range append(streams, control.CachedInfo()) {
			now = max(now, wire.InstantOf(info.TimeStamp)+1, wire.InstantOf(info.State.LastTime)+1)
		}
		return nil
	})
	return now, err
}
