package queue

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// keyFreshness is how long a worker relies on a key's record if it hears of no change.
const keyFreshness = 5 * time.Second

// A Keyring caches verified records, and tells those who rely on a key of its revocation.
type Keyring struct {
	conn *Conn
	wake signal

	mu       sync.Mutex
	keys     map[wire.PublicKey]cachedKey
	outdated time.Time // what was read before is not believed
	watchers map[wire.PublicKey]map[*func()]struct{}
}

func newKeyring(conn *Conn) *Keyring {
	return &Keyring{conn: conn, wake: newSignal(), keys: map[wire.PublicKey]cachedKey{}, watchers: map[wire.PublicKey]map[*func()]struct{}{}}
}

type cachedKey struct {
	record *wire.KeyRecord
	seq    uint64
	read   time.Time
}

// ErrRevoked refuses the requests of a revoked key, and ends its jobs.
var ErrRevoked = wire.Errorf(wire.CodeUnauthenticated, "the signing key is revoked; ask the fleet's operator for new credentials")

// AgentKey returns the record of a key that may sign for the agent of a place.
// An operator's comes back under that agent's name, with its own role.
// A *wire.Error says that it may not; any other error that ctx has ended.
func (k *Keyring) AgentKey(ctx context.Context, place Place, key wire.PublicKey) (*wire.KeyRecord, error) {
	record, err := k.lookup(ctx, key)
	switch {
	case err != nil:
		return nil, err
	case record == nil:
		return nil, wire.Errorf(wire.CodeUnauthenticated, "the signing key is not known to this fleet; ask its operator for credentials")
	case record.Revoked:
		return nil, ErrRevoked
	case record.Role == wire.RoleOperator:
		return &wire.KeyRecord{Key: key, Role: wire.RoleOperator, Tenant: place.Tenant, Name: place.Agent, ActForUsers: true}, nil
	case record.Tenant != place.Tenant || record.Name != place.Agent:
		return nil, wire.Errorf(wire.CodeUnauthenticated, "the signing key belongs to another agent than the subject names")
	}
	return record, nil
}

func (k *Keyring) lookup(ctx context.Context, key wire.PublicKey) (*wire.KeyRecord, error) {
	subject := join(prefixKey, key.String())
	record, err := k.stored(ctx, key, subject)
	if v := k.conn.revocations.at(subject); v != nil && (record == nil || !record.Supersedes(v.key)) {
		return v.key, nil
	}
	return record, err
}

// stored returns the best record of a key that the stream has been seen to hold.
func (k *Keyring) stored(ctx context.Context, key wire.PublicKey, subject string) (*wire.KeyRecord, error) {
	k.mu.Lock()
	known, outdated := k.keys[key], k.outdated
	k.mu.Unlock()
	if known.record != nil && time.Since(known.read) < keyFreshness && known.read.After(outdated) {
		return known.record, nil
	}

	now := time.Now()
	m, err := k.conn.store.last(ctx, streamControl, subject)
	if err != nil || m.Seq == 0 {
		return nil, err
	}
	if known.record != nil && k.conn.creds.Trust.Disowns(known.record) {
		known = cachedKey{}
	}
	if m.Seq != known.seq {
		// A forged or older record changes nothing.
		record, bad := k.conn.Directory().openKey(m.Data)
		if bad == nil && record.Key == key && (known.record == nil || record.Supersedes(known.record)) {
			known.record = record
			k.conn.revocations.hear(m.Data)
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if known.record != nil && m.Seq >= k.keys[key].seq {
		k.keys[key] = cachedKey{record: known.record, seq: m.Seq, read: now}
	}
	return known.record, nil
}

// changed has every key read again: word of a change is not itself believed.
func (k *Keyring) changed() {
	k.mu.Lock()
	k.outdated = time.Now()
	k.mu.Unlock()
	k.wake.send()
}

// OnRevoke calls revoked, which must not block, once a key is found to be revoked, unless stop is called first.
func (k *Keyring) OnRevoke(key wire.PublicKey, revoked func()) (stop func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.watchers[key] == nil {
		k.watchers[key] = map[*func()]struct{}{}
	}
	k.watchers[key][&revoked] = struct{}{}
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.watchers[key], &revoked)
		if len(k.watchers[key]) == 0 {
			delete(k.watchers, key)
		}
	}
}

// watch looks at the keys that have work under way, and at no others.
func (k *Keyring) watch(ctx context.Context) error {
	for k.wake.wait(ctx, time.Second) {
		k.mu.Lock()
		inUse := slices.Collect(maps.Keys(k.watchers))
		k.mu.Unlock()
		for _, key := range inUse {
			if record, _ := k.lookup(ctx, key); record == nil || !record.Revoked {
				continue
			}
			k.mu.Lock()
			watchers := k.watchers[key]
			delete(k.watchers, key)
			k.mu.Unlock()
			for revoked := range watchers {
				(*revoked)()
			}
		}
	}
	return nil
}
