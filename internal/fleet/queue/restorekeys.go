package queue

import (
	"context"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// RevokedSince returns when each worker's and operator's key ended that had not when a back-up was taken.
// The revocation signed again what the fleet had, and a restore can bring back the older signatures.
func (r *Revocations) RevokedSince(ctx context.Context, backup Backup) (map[wire.PublicKey]wire.Instant, error) {
	if err := r.Read(ctx); err != nil {
		return nil, err
	}
	saved, err := backup.latest(streamControl)
	ended := map[wire.PublicKey]wire.Instant{}
	for _, sealed := range r.endedList().sealed {
		key := wire.PeekKeyRecord(sealed)
		ended[key.Key] = key.Ended
	}
	for _, m := range saved {
		if _, ok := m.under(prefixKey); ok {
			if key := wire.PeekKeyRecord(m.Data); key.Ended != 0 {
				delete(ended, key.Key)
			}
		}
	}
	return ended, err
}

// RestoreSignedBy stores under a new signature the keys' records and the withdrawals that a back-up has from some revoked operators.
// What the fleet has stored since stays.
func (d Directory) RestoreSignedBy(ctx context.Context, backup Backup, revoked map[wire.PublicKey]wire.Instant, seal func(wire.KeyRecord) []byte) error {
	saved, err := backup.latest(streamControl)
	unaware := wire.NewTrust(d.conn.creds.Trust.Root())
	for _, m := range saved {
		if err != nil {
			break
		}
		if _, ok := m.under(prefixKey); ok {
			claimed := wire.PeekKeyRecord(m.Data)
			if key, bad := unaware.OpenKeyRecord(m.Data, claimed.Role); bad == nil && revoked[wire.PeekKeyRecord(key.Issuer).Key] != 0 {
				key.Version++
				err = d.PutKey(ctx, seal(*key))
			}
		}
		if _, ok := m.under(prefixWithdrawal); ok && revoked[wire.SignerOf(m.Data)] != 0 {
			if w, bad := unaware.OpenWithdrawal(m.Data); bad == nil {
				err = d.conn.Extensions().Withdraw(ctx, w.Seal(d.conn.creds.Signer))
			}
		}
	}
	return err
}

// SavedExtensions lists only the entries that are as a back-up has them.
type SavedExtensions struct {
	Extensions
	saved map[wire.Digest]bool
}

// AsSaved returns that view of the registry.
func (e Extensions) AsSaved(backup Backup) (SavedExtensions, error) {
	messages, err := backup.latest(streamExtensions)
	view := SavedExtensions{e, map[wire.Digest]bool{}}
	for _, m := range messages {
		if _, ok := m.under(prefixEntry); ok {
			view.saved[wire.MessageDigest(m.Data)] = true
		}
	}
	return view, err
}

// Entries is that of Extensions, less those that have changed.
func (e SavedExtensions) Entries(ctx context.Context, tenant string, visit func(tenant, name string, data []byte)) error {
	return e.Extensions.Entries(ctx, tenant, func(tenant, name string, data []byte) {
		if e.saved[wire.MessageDigest(data)] {
			visit(tenant, name, data)
		}
	})
}
