package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// reloadPause lets a client that reads the rotated file move to the new key before NATS drops the old one.
	reloadPause = time.Second
	// inFlightPause lets the log store what a key had sent as NATS dropped it.
	inFlightPause = time.Second
)

// Rotate adds a key with the rights of the old ones, which must be of one agent. It retires none.
// The new key lasts for life, where zero is for ever, or with nil for as long as they did.
func Rotate(ctx context.Context, f *Fleet, old []queue.Key, life *time.Duration, out string) (wire.PublicKey, error) {
	models := slices.DeleteFunc(slices.Clone(old), func(k queue.Key) bool { return k.ExpiredAt(time.Now()) })
	if len(models) == 0 {
		models = []queue.Key{newest(old)}
	}
	model := models[0]
	for _, key := range models {
		if key.ActForUsers != model.ActForUsers || !slices.Equal(key.Profiles, model.Profiles) {
			return wire.PublicKey{}, errors.New("the agent's keys have different rights; name one with --key")
		}
		if life == nil && key.Life() != model.Life() {
			return wire.PublicKey{}, errors.New("the agent's keys last for different times; name one with --key, or give --expires")
		}
	}
	if life == nil {
		life = new(model.Life())
	}
	return f.Keys().add(ctx, wire.KeyRecord{Tenant: model.Tenant, Name: model.Name, Profiles: model.Profiles, ActForUsers: model.ActForUsers}, *life, out, old)
}

// newest goes by the keys' order among those that the first release made, which have no time.
func newest(keys []queue.Key) queue.Key {
	byAge := slices.SortedStableFunc(slices.Values(keys), func(a, b queue.Key) int { return cmp.Compare(a.Created, b.Created) })
	return byAge[len(byAge)-1]
}

// Replaced returns all of one agent's keys but the revoked ones and the newest that works.
func Replaced(keys []queue.Key) ([]queue.Key, error) {
	working := slices.DeleteFunc(slices.Clone(keys), func(k queue.Key) bool { return k.TakenBack() || k.ExpiredAt(time.Now()) })
	if len(working) == 0 {
		return nil, errors.New("the agent has no active key to keep; name a key with --key")
	}
	kept := newest(working)
	old := slices.DeleteFunc(slices.Clone(keys), func(k queue.Key) bool { return k.Revoked || k.Key == kept.Key })
	if len(old) == 0 {
		return nil, errors.New("the agent has only one key; rotate it, or name it with --key to leave the agent with none")
	}
	return old, nil
}

// Retire shuts some of one agent's keys out, and leaves their accepted work to finish. It can be repeated.
//
// A key ends only once NATS has dropped it, so that no request is acknowledged and then refused.
// Workers of the first release know neither step, and go on with that work too.
func Retire(ctx context.Context, f *Fleet, keys []queue.Key) error {
	tenant := keys[0].Tenant
	var records []wire.KeyRecord
	for _, key := range keys {
		records = append(records, *key.KeyRecord)
	}
	time.Sleep(reloadPause)
	if err := amend(ctx, f, records, func(r *wire.KeyRecord) { r.Retired = true }); err != nil {
		return err
	}
	lacking := f.accounts().push(ctx, accountSet{tenants: []string{tenant}})
	if unlessIncomplete(lacking) != nil {
		return lacking
	}
	time.Sleep(inFlightPause)
	now, err := f.conn.Streams().LogTime(ctx, tenant)
	if err == nil {
		err = amend(ctx, f, records, func(r *wire.KeyRecord) { r.Expires = min(cmp.Or(r.Expires, now), now) })
	}
	if err == nil && lacking != nil {
		return fmt.Errorf("the workers take nothing new from the key, but it can still connect and read results: %w", lacking)
	}
	return err
}

// amend changes agents' records, and stores those that then differ. It undoes no revocation.
func amend(ctx context.Context, f *Fleet, records []wire.KeyRecord, change func(*wire.KeyRecord)) error {
	writes := pool.New().WithMaxGoroutines(revokeAtOnce).WithErrors().WithFirstError()
	for i := range records {
		r := &records[i]
		before := *r
		change(r)
		if r.Retired != before.Retired || r.Expires != before.Expires {
			r.Version++
			writes.Go(func() error { return f.conn.Directory().PutKey(ctx, f.issuer.Seal(*r)) })
		}
	}
	return writes.Wait()
}
