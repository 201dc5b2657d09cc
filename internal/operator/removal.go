package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
)

// settleTimeout is how long workers get to end the jobs of revoked keys. Those that are left then are on nodes that are down.
const settleTimeout = 15 * time.Second

// RemoveTenant revokes a tenant's keys, destroys its sessions, and deletes all that it has stored but its audit.
// It returns how many sessions there were. After a failure it can be repeated.
func RemoveTenant(ctx context.Context, f *Fleet, name string) (sessions int, err error) {
	removed, err := wasRemoved(ctx, f, name)
	if err == nil && !removed {
		sessions, err = emptyTenant(ctx, f, name)
	}
	if err == nil {
		err = f.Snapshots().removeAll(ctx, name)
	}
	if err != nil {
		return sessions, err
	}
	return sessions, f.conn.Directory().RemoveTenant(ctx, name)
}

// wasRemoved fails for a name that has never been a tenant's.
func wasRemoved(ctx context.Context, f *Fleet, name string) (bool, error) {
	if err := queue.CheckName(name); err != nil {
		return false, err
	}
	removed, err := f.conn.Directory().Removed(ctx, name)
	if err == nil && !removed {
		_, err = f.Tenants().Get(ctx, name)
	}
	return removed, err
}

func emptyTenant(ctx context.Context, f *Fleet, name string) (int, error) {
	keys, err := f.Keys().List(ctx, Whose{Tenant: name})
	if err == nil && len(keys) > 0 {
		err = f.Keys().Revoke(ctx, keys)
	}
	if err != nil && !incomplete(err) { // there will be no result left to read
		return 0, err
	}
	for until := time.Now().Add(settleTimeout); time.Now().Before(until); time.Sleep(100 * time.Millisecond) {
		if jobs, err := f.Jobs().List(ctx, Whose{Tenant: name}); err != nil || len(jobs) == 0 {
			break
		}
	}
	sessions, err := f.Sessions().List(ctx, Selection{Whose: Whose{Tenant: name}})
	if err != nil || len(sessions) == 0 {
		return 0, err
	}
	workers, err := f.conn.Nodes().List(ctx)
	if err == nil && !slices.ContainsFunc(workers, func(w queue.Worker) bool { return w.Advert != nil && !w.Silent() }) {
		err = errors.New("no worker is running")
	}
	var failures []error
	if err == nil {
		failures, err = f.Sessions().Destroy(ctx, sessions, false, true)
	}
	if err = cmp.Or(err, cmp.Or(failures...)); err != nil {
		return 0, fmt.Errorf("the tenant's keys are revoked, but not all of its sessions could be destroyed, so remove it again: %w", err)
	}
	return len(sessions), nil
}
