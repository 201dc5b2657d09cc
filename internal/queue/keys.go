package queue

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// keyFreshness is how long a worker relies on a key's record without reading it again.
const keyFreshness = 5 * time.Second

// PutKey stores the sealed record of an agent's key, unless that version or a later one is stored.
func (c *Conn) PutKey(ctx context.Context, sealed []byte) error {
	record, err := c.creds.Trust.OpenKeyRecord(sealed, wire.RoleAgent)
	if err != nil {
		return err
	}
	subject := join(prefixKey, record.Key.String())
	current, err := c.last(ctx, streamControl, subject)
	for won := false; err == nil && !won; {
		if old, bad := c.creds.Trust.OpenKeyRecord(current.Data, wire.RoleAgent); bad == nil && old.Version >= record.Version {
			return nil
		}
		current, won, err = c.swap(ctx, write{stream: streamControl, subject: subject, expect: current.Seq, data: sealed})
	}
	if err != nil {
		return fmt.Errorf("store the key's record: %w", err)
	}
	return nil
}

// A keyring caches verified records of agents' keys.
type keyring struct {
	conn *Conn
	mu   sync.Mutex
	keys map[wire.PublicKey]cachedKey
}

type cachedKey struct {
	record *wire.KeyRecord
	seq    uint64
	read   time.Time
}

// AgentKey returns the record of a key that may sign for the agent of a place.
// A *wire.Error says that it may not; any other error that ctx has ended.
func (n *Node) AgentKey(ctx context.Context, place Place, key wire.PublicKey) (*wire.KeyRecord, error) {
	record, err := n.keys.lookup(ctx, key)
	switch {
	case err != nil:
		return nil, err
	case record == nil:
		return nil, wire.Errorf(wire.CodeUnauthenticated, "the signing key is not known to this fleet; ask its operator for credentials")
	case record.Revoked:
		return nil, wire.Errorf(wire.CodeUnauthenticated, "the signing key is revoked; ask the fleet's operator for new credentials")
	case record.Tenant != place.Tenant || record.Name != place.Agent:
		return nil, wire.Errorf(wire.CodeUnauthenticated, "the signing key belongs to another agent than the subject names")
	}
	return record, nil
}

func (k *keyring) lookup(ctx context.Context, key wire.PublicKey) (*wire.KeyRecord, error) {
	k.mu.Lock()
	known := k.keys[key]
	k.mu.Unlock()
	if known.record != nil && time.Since(known.read) < keyFreshness {
		return known.record, nil
	}

	now := time.Now()
	m, err := k.conn.last(ctx, streamControl, join(prefixKey, key.String()))
	if err != nil || m.Seq == 0 {
		return nil, err
	}
	if m.Seq != known.seq {
		// A forged or older record changes nothing, so a revocation cannot be rolled back.
		record, bad := k.conn.creds.Trust.OpenKeyRecord(m.Data, wire.RoleAgent)
		if bad == nil && record.Key == key && (known.record == nil || record.Version > known.record.Version) {
			known.record = record
		}
	}
	if known.record != nil {
		k.mu.Lock()
		k.keys[key] = cachedKey{record: known.record, seq: m.Seq, read: now}
		k.mu.Unlock()
	}
	return known.record, nil
}
