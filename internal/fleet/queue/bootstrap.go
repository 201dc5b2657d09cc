package queue

import (
	"context"
	"fmt"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Seed is what a fleet starts with, before any operator can reach it.
// Workers and operators carry it in their credentials.
type Seed struct {
	Tenants []Tenant `msgpack:"tenants"`
	Keys    [][]byte `msgpack:"keys"` // agents' sealed records
	// Members holds those of workers and operators, which the first release would fail on in Keys.
	Members [][]byte `msgpack:"members,omitempty"`
}

// Bootstrap sets up the fleet's streams, and stores the credentials' own record and what their Seed
// holds where nothing has been stored since. It tries until ctx ends.
func (c *Conn) Bootstrap(ctx context.Context, keep Retention) error {
	var seed Seed
	if err := c.Streams().ensureShared(ctx, keep); err != nil {
		return err
	}
	if len(c.creds.Bootstrap) > 0 {
		if err := wire.Unmarshal(c.creds.Bootstrap, &seed); err != nil {
			return fmt.Errorf("read the credentials' first tenants and keys: %w", err)
		}
	}
	for _, sealed := range slices.Concat(seed.Members, [][]byte{c.creds.KeyRecord}, seed.Keys) {
		if err := c.Directory().offerKey(ctx, sealed); err != nil {
			return err
		}
	}
	for _, t := range seed.Tenants {
		subject := join(prefixTenant, t.Name)
		m, err := c.store.last(ctx, streamControl, subject)
		if err == nil && m.Seq == 0 {
			err = c.Streams().makeRoomFor(ctx, t, tuning{})
			if wire.CodeOf(err) == wire.CodeQuotaExceeded {
				c.log.Warn().Err(err).Msg("a tenant cannot be served until `yardctl tenants set` makes it fit")
				err = nil
			}
			if err == nil {
				_, _, err = c.store.swap(ctx, write{stream: streamControl, subject: subject, data: wire.Marshal(t)})
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
