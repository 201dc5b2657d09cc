package operator

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
)

// DefaultQuotas keep a runaway tenant from filling the servers.
var DefaultQuotas = queue.Quotas{Waiting: 10_000, StoredBytes: 4 << 30}

// Tenants adds tenants, and sets their quotas.
type Tenants struct{ fleet *Fleet }

// List returns them by name.
func (ts Tenants) List(ctx context.Context) ([]queue.Tenant, error) {
	tenants, err := ts.fleet.conn.Directory().Tenants(ctx)
	slices.SortFunc(tenants, func(a, b queue.Tenant) int { return strings.Compare(a.Name, b.Name) })
	return tenants, err
}

// findTenant ignores case: streams are folders, and some file systems do.
func findTenant(tenants []queue.Tenant, name string) *queue.Tenant {
	if i := slices.IndexFunc(tenants, func(t queue.Tenant) bool { return strings.EqualFold(t.Name, name) }); i >= 0 {
		return &tenants[i]
	}
	return nil
}

func tenantExists(name string) error { return fmt.Errorf("there is a tenant %q already", name) }

// Get returns one that exists.
func (ts Tenants) Get(ctx context.Context, name string) (queue.Tenant, error) {
	tenants, err := ts.List(ctx)
	if t := findTenant(tenants, name); t != nil && t.Name == name {
		return *t, err
	}
	if err == nil {
		err = fmt.Errorf("there is no tenant %.80q; `yardctl tenants list` names them, and `yardctl tenants add` adds one", name)
	}
	return queue.Tenant{}, err
}

// Add refuses a name that is in use.
func (ts Tenants) Add(ctx context.Context, t queue.Tenant) error {
	tenants, err := ts.List(ctx)
	if err != nil {
		return err
	}
	if twin := findTenant(tenants, t.Name); twin != nil {
		return fmt.Errorf("%w; `yardctl tenants set` changes its quotas", tenantExists(twin.Name))
	}
	return ts.Set(ctx, t)
}

// Set gives the servers a tenant's account and streams, and the workers its quotas.
func (ts Tenants) Set(ctx context.Context, t queue.Tenant) error {
	if err := ts.fleet.accounts().pushTenant(ctx, t.Name); err != nil {
		return err
	}
	return ts.fleet.conn.Directory().PutTenant(ctx, t)
}

// PurgeResults removes a tenant's results that are older than age.
func (ts Tenants) PurgeResults(ctx context.Context, tenant string, age time.Duration) error {
	if _, err := ts.Get(ctx, tenant); err != nil {
		return err
	}
	return ts.fleet.conn.Streams().PurgeResults(ctx, tenant, age)
}
