package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const revokeAtOnce = 16

// Whose picks agents. What is empty picks all.
type Whose struct{ Tenant, Agent string }

func (w Whose) covers(tenant, agent string) bool {
	return cmp.Or(w.Tenant, tenant) == tenant && cmp.Or(w.Agent, agent) == agent
}

// Keys issues and revokes agents' keys.
type Keys struct{ fleet *Fleet }

// List returns agents' keys by tenant and agent, the oldest first.
func (ks Keys) List(ctx context.Context, whose Whose) ([]queue.Key, error) {
	keys, err := ks.fleet.conn.Directory().Keys(ctx)
	keys = slices.DeleteFunc(keys, func(k queue.Key) bool { return !whose.covers(k.Tenant, k.Name) })
	slices.SortStableFunc(keys, func(a, b queue.Key) int {
		return cmp.Or(strings.Compare(a.Tenant, b.Tenant), strings.Compare(a.Name, b.Name))
	})
	return keys, err
}

// OfOneAgent returns the keys that start with prefix, which must be of one agent and at least one.
func (ks Keys) OfOneAgent(ctx context.Context, whose Whose, prefix string) ([]queue.Key, error) {
	if prefix == "" && (whose.Tenant == "" || whose.Agent == "") {
		return nil, errors.New("name a key with --key, or an agent with --tenant and --agent")
	}
	keys, err := ks.List(ctx, whose)
	keys = slices.DeleteFunc(keys, func(k queue.Key) bool { return !strings.HasPrefix(k.Key.String(), strings.ToLower(prefix)) })
	switch {
	case err != nil:
		return nil, err
	case len(keys) == 0:
		return nil, errors.New("no key matches; `yardctl keys list` shows them")
	case prefix != "" && len(keys) > 1:
		return nil, fmt.Errorf("%d keys start with %q; give more of it", len(keys), prefix)
	}
	return keys, nil
}

// Add makes a key for an agent, and writes its credentials to a new file. A life of zero is for ever.
func (ks Keys) Add(ctx context.Context, record wire.KeyRecord, life time.Duration, out string) (wire.PublicKey, error) {
	return ks.add(ctx, record, life, out, nil)
}

// add may replace a file that holds one of the old keys.
func (ks Keys) add(ctx context.Context, record wire.KeyRecord, life time.Duration, out string, old []queue.Key) (wire.PublicKey, error) {
	key := wire.GenerateKey()
	record.Key, record.Role, record.Version = key.Public(), wire.RoleAgent, 1
	write, err := writerOf(out, old)
	if err != nil {
		return record.Key, err
	}
	if _, err := ks.fleet.Tenants().Get(ctx, record.Tenant); err != nil {
		return record.Key, err
	}
	if err := ks.checkRoom(ctx, record.Tenant, len(old)); err != nil {
		return record.Key, err
	}
	record.Created = wire.InstantOf(time.Now().Truncate(time.Second).Add(time.Second)) // NATS counts whole seconds
	if life != 0 {
		record.Expires = wire.InstantOf(record.Created.Time().Add(life).Truncate(time.Second))
	}
	file, err := ks.fleet.issuer.Issue(key, record)
	if err != nil {
		return record.Key, err
	}
	file.Revoked = ks.fleet.conn.Revocations().ForFile()
	if err := ks.fleet.conn.Directory().PutKey(ctx, file.KeyRecord); err != nil {
		return record.Key, err
	}
	if err = ks.fleet.accounts().pushTenant(ctx, record.Tenant); err == nil {
		err = write(file.JSON())
	}
	if err != nil {
		issued, _ := ks.fleet.identity.Trust.OpenKeyRecord(file.KeyRecord, wire.RoleAgent) // PutKey has verified it
		return record.Key, errors.Join(err, ks.fleet.conn.Directory().PutKey(ctx, ks.fleet.issuer.Revoke(*issued)))
	}
	return record.Key, nil
}

// writerOf returns what writes credentials to out. A file that exists must hold one of the old keys.
// It keeps its owner and mode, and a link is followed, so that whoever read the old key finds the new one.
func writerOf(out string, old []queue.Key) (func([]byte) error, error) {
	if _, err := os.Lstat(out); errors.Is(err, fs.ErrNotExist) {
		return func(data []byte) error { return statedir.Write(out, data) }, nil
	}
	held, err := creds.Load(out, wire.RoleAgent)
	if err != nil || !slices.ContainsFunc(old, func(k queue.Key) bool { return k.Key == held.Record.Key }) {
		return nil, fmt.Errorf("%s exists, and is not written over; name a new file", out)
	}
	target, err := filepath.EvalSymlinks(out)
	return func(data []byte) error { return statedir.Rewrite(target, data) }, err
}

// checkRoom refuses a further key for a tenant whose account is full, unless it replaces one.
func (ks Keys) checkRoom(ctx context.Context, tenant string, replaced int) error {
	keys, err := ks.List(ctx, Whose{Tenant: tenant})
	keys = slices.DeleteFunc(keys, func(k queue.Key) bool { return !k.MayConnect() || k.NATSIssuer == "" })
	if len(keys)-replaced >= authority.MaxKeys {
		return fmt.Errorf("the tenant's NATS account is full, with %d live keys; revoke some, or add a tenant", authority.MaxKeys)
	}
	return err
}

// Revoke has the workers end the work of one agent's keys, and the servers their connections. It can be repeated.
func (ks Keys) Revoke(ctx context.Context, keys []queue.Key) error {
	writes := pool.New().WithMaxGoroutines(revokeAtOnce).WithErrors().WithFirstError()
	for _, key := range keys {
		if !key.Revoked {
			writes.Go(func() error { return ks.fleet.conn.Directory().PutKey(ctx, ks.fleet.issuer.Revoke(*key.KeyRecord)) })
		}
	}
	if err := writes.Wait(); err != nil {
		return err
	}
	if err := ks.fleet.accounts().push(ctx, accountSet{tenants: []string{keys[0].Tenant}}); errors.Is(err, authority.ErrAccountFull) {
		return fmt.Errorf("the workers refuse the key now, but it can still connect and read results: %w; move the agents to a new tenant, and remove this one", err)
	} else if err != nil {
		return fmt.Errorf("the workers refuse the key now, but it can still connect and read results, so revoke it again: %w", err)
	}
	return nil
}
