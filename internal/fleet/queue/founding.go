package queue

import (
	"context"
	"fmt"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Founding is what a fleet starts with, before any operator can reach it.
// Workers and operators carry it in their credentials.
type Founding struct {
	Tenants []Tenant `msgpack:"tenants"`
	Keys    [][]byte `msgpack:"keys"` // sealed records
}

// Found sets up the fleet's streams, and stores what the credentials' Founding
// holds where nothing has been stored since. It tries until ctx ends.
func (c *Conn) Found(ctx context.Context, keep Retention) error {
	var f Founding
	if err := c.ensureShared(ctx, keep); err != nil || len(c.creds.Founding) == 0 {
		return err
	}
	if err := wire.Unmarshal(c.creds.Founding, &f); err != nil {
		return fmt.Errorf("read the credentials' first tenants and keys: %w", err)
	}
	for _, sealed := range f.Keys {
		if err := c.PutKey(ctx, sealed); err != nil {
			return err
		}
	}
	for _, t := range f.Tenants {
		subject := join(prefixTenant, t.Name)
		m, err := c.last(ctx, streamControl, subject)
		if err == nil && m.Seq == 0 {
			if err = c.makeRoomFor(ctx, t, tuning{}); wire.CodeOf(err) == wire.CodeQuotaExceeded {
				c.log.Warn().Err(err).Msg("a tenant cannot be served until `yardctl tenants set` makes it fit")
				err = nil
			}
			if err == nil {
				_, _, err = c.swap(ctx, write{stream: streamControl, subject: subject, data: wire.Marshal(t)})
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
