package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// openKey verifies the record of a key that may sign requests: an agent's or an operator's.
func (c *Conn) openKey(sealed []byte) (*wire.KeyRecord, error) {
	if record, err := c.creds.Trust.OpenKeyRecord(sealed, wire.RoleOperator); err == nil {
		return record, nil
	}
	return c.creds.Trust.OpenKeyRecord(sealed, wire.RoleAgent)
}

// PutKey stores a key's sealed record, unless that version or a later one is stored.
func (c *Conn) PutKey(ctx context.Context, sealed []byte) error {
	record, err := c.openKey(sealed)
	if err != nil {
		return err
	}
	subject := join(prefixKey, record.Key.String())
	current, err := c.last(ctx, streamControl, subject)
	for won := false; err == nil && !won; {
		if old, bad := c.openKey(current.Data); bad == nil && old.Version >= record.Version {
			return nil
		}
		current, won, err = c.swap(ctx, write{stream: streamControl, subject: subject, expect: current.Seq, data: sealed})
	}
	if err != nil {
		return fmt.Errorf("store the key's record: %w", err)
	}
	return nil
}

// A Key is a stored record, and when it was stored.
type Key struct {
	*wire.KeyRecord
	Changed time.Time
}

// Keys lists the agents' keys, in the order of their last change.
func (c *Conn) Keys(ctx context.Context) (keys []Key, err error) {
	err = c.scan(ctx, streamControl, prefixKey+".*", 0, func(m stored) bool {
		if record, err := c.creds.Trust.OpenKeyRecord(m.Data, wire.RoleAgent); err == nil {
			keys = append(keys, Key{record, m.Time})
		}
		return true
	})
	return keys, err
}
