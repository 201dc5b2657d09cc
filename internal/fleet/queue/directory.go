package queue

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Directory holds the fleet's tenants, and the keys that may sign requests.
type Directory struct{ conn *Conn }

// Tenants lists the tenants, in the order of their last change.
func (d Directory) Tenants(ctx context.Context) (tenants []Tenant, err error) {
	err = d.conn.store.scanFew(ctx, streamControl, prefixTenant+".*", 0, func(m stored) bool {
		var t Tenant
		if wire.Unmarshal(m.Data, &t) == nil {
			tenants = append(tenants, t)
		}
		return true
	})
	return tenants, err
}

// PutTenant makes or resizes a tenant's streams, and then tells the workers of it.
func (d Directory) PutTenant(ctx context.Context, t Tenant) error {
	if err := d.makeStreams(ctx, t); err != nil {
		return err
	}
	m, err := d.conn.store.last(ctx, streamControl, join(prefixTenant, t.Name))
	if err != nil {
		return err
	}
	var old Tenant
	_ = wire.Unmarshal(m.Data, &old) // a new tenant has none
	t.LostBefore = max(t.LostBefore, old.LostBefore)
	return put(ctx, d.conn.store, join(prefixTenant, t.Name), t)
}

func (d Directory) makeStreams(ctx context.Context, t Tenant) error {
	old, err := d.conn.store.last(ctx, streamControl, join(prefixTenant, t.Name))
	if err != nil {
		return err
	}
	size := tuning{bytes: t.logBytes(), first: uint64(removalIn(old))}
	log, err := d.conn.js.Stream(ctx, streamRequests(t.Name))
	if err == nil && (logSize{limit: log.CachedInfo().Config.MaxBytes, usual: size.bytes}).adjustable() {
		size = tuning{} // a full log may have been enlarged, and would lose its oldest requests
	}
	return d.conn.Streams().makeRoomFor(ctx, t, size)
}

// A firstTenant record names the tenant that the fleet began with. It is written once.
type firstTenant struct {
	Name string `msgpack:"name"`
}

// FirstTenant returns the tenant that a privileged profile serves unless it
// names others, or "" if the fleet has no tenant yet.
func (d Directory) FirstTenant(ctx context.Context) (string, error) {
	m, err := d.conn.store.last(ctx, streamControl, subjectFirstTenant)
	if err == nil && m.Seq == 0 {
		m, err = d.recordFirstTenant(ctx)
	}
	var first firstTenant
	if err == nil && m.Seq != 0 {
		err = wire.Unmarshal(m.Data, &first)
	}
	return first.Name, err
}

// recordFirstTenant goes by the age of the tenants' streams, since their own records are written again at each change.
func (d Directory) recordFirstTenant(ctx context.Context) (stored, error) {
	var streams []*jetstream.StreamInfo
	err := d.conn.persist(ctx, "find the first tenant", func(ctx context.Context) (err error) {
		streams, err = d.conn.Streams().resultStreams(ctx)
		return err
	})
	if err != nil || len(streams) == 0 {
		return stored{}, err
	}
	oldest := slices.MinFunc(streams, func(a, b *jetstream.StreamInfo) int { return a.Created.Compare(b.Created) })
	first := firstTenant{Name: strings.TrimPrefix(oldest.Config.Name, streamState(""))}
	if d.conn.readOnly() {
		return stored{Seq: 1, Data: wire.Marshal(first)}, nil
	}
	m, _, err := d.conn.store.swap(ctx, write{stream: streamControl, subject: subjectFirstTenant, data: wire.Marshal(first)})
	return m, err
}

// openKey verifies a key's record, of whichever role.
func (d Directory) openKey(sealed []byte) (*wire.KeyRecord, error) {
	return d.conn.creds.Trust.OpenKeyRecord(sealed, wire.PeekKeyRecord(sealed).Role)
}

// PutKey stores a key's sealed record, unless one is stored that it does not supersede.
func (d Directory) PutKey(ctx context.Context, sealed []byte) error {
	record, err := d.openKey(sealed)
	if err == nil {
		_, err = d.putKey(ctx, record, sealed)
	}
	return err
}

// offerKey is PutKey for a record from an earlier time, whose signer may have been revoked since.
func (d Directory) offerKey(ctx context.Context, sealed []byte) error {
	return ignoreDisowned(d.PutKey(ctx, sealed))
}

func ignoreDisowned(err error) error {
	if wire.CodeOf(err) == wire.CodeUnauthenticated {
		return nil
	}
	return err
}

func (d Directory) putKey(ctx context.Context, record *wire.KeyRecord, sealed []byte) (wrote bool, err error) {
	wrote, err = d.conn.store.putUnless(ctx, join(prefixKey, record.Key.String()), sealed, func(current []byte) bool {
		old, bad := d.openKey(current)
		return bad == nil && old.Key == record.Key && !record.Supersedes(old)
	})
	if err != nil {
		return false, fmt.Errorf("store the key's record: %w", err)
	}
	if record.TakenBack() {
		d.conn.revocations.keep(&revocation{sealed: sealed, key: record})
	}
	return wrote, nil
}

// A Key is a stored record, and when it was stored.
type Key struct {
	*wire.KeyRecord
	Changed time.Time
}

// Keys lists the agents' keys, in the order of their last change.
func (d Directory) Keys(ctx context.Context) (keys []Key, err error) {
	err = d.conn.store.scan(ctx, streamControl, prefixKey+".*", 0, func(m stored) bool {
		if record, err := d.conn.creds.Trust.OpenKeyRecord(m.Data, wire.RoleAgent); err == nil {
			keys = append(keys, Key{record, m.Time})
		}
		return true
	})
	return keys, err
}
