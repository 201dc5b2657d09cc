package queue

import (
	"cmp"
	"context"
)

// FleetAccount stands in for a tenant's name where the workers' and operators' account is meant. No tenant can have it.
const FleetAccount = "_fleet"

// MendAccounts calls push for each tenant whose NATS account lacks a revocation that a worker has brought back. Only an operator can sign an account.
func (d Directory) MendAccounts(ctx context.Context, push func(tenant string) error) error {
	var stale []stored
	err := d.conn.store.scan(ctx, streamControl, prefixStaleAccount+".*", 0, func(m stored) bool {
		if len(m.Data) > 0 {
			stale = append(stale, m)
		}
		return true
	})
	for _, m := range stale {
		tenant, _ := m.under(prefixStaleAccount)
		if err = cmp.Or(err, push(tenant)); err == nil {
			_, _, err = d.conn.store.swap(ctx, write{stream: streamControl, subject: m.Subject, expect: m.Seq, ttl: tombstoneAge})
		}
	}
	return err
}
