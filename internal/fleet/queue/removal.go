package queue

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A removal stands in place of a removed tenant's record, so that no credentials' Seed adds the tenant again. It is a bare number,
// which no build takes for a Tenant. A new log of that name starts at this sequence, above the cursors of the old sessions.
type removal uint64

// removalGap covers the entries that reach a log while it is being removed.
const removalGap = 1 << 20

// removalIn returns zero for a record that is no removal.
func removalIn(m stored) (r removal) {
	if wire.Unmarshal(m.Data, &r) != nil {
		return 0
	}
	return r
}

// Removed reports whether a tenant has been removed, and not added since.
func (d Directory) Removed(ctx context.Context, tenant string) (bool, error) {
	m, err := d.conn.store.last(ctx, streamControl, join(prefixTenant, tenant))
	return removalIn(m) != 0, err
}

// RemoveTenant tells the workers that a tenant is gone, and deletes its streams and extensions. It can be repeated.
func (d Directory) RemoveTenant(ctx context.Context, tenant string) error {
	if _, err := d.FirstTenant(ctx); err != nil { // once the streams are gone, another would pass for the first
		return err
	}
	return d.conn.persist(ctx, "remove tenant "+tenant, func(ctx context.Context) error {
		log, err := d.conn.js.Stream(ctx, streamRequests(tenant))
		if err == nil {
			err = d.conn.store.publish(ctx, join(prefixTenant, tenant), nil, wire.Marshal(removal(log.CachedInfo().State.LastSeq+removalGap)))
		}
		if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		for _, name := range []string{streamRequests(tenant), streamState(tenant)} {
			if err := d.conn.js.DeleteStream(ctx, name); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
				return err
			}
		}
		extensions, err := d.conn.js.Stream(ctx, streamExtensions)
		if err != nil {
			return err
		}
		return extensions.Purge(ctx, jetstream.WithPurgeSubject(join(prefixExtension, "*", tenant, ">")))
	})
}
