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

// Tenants lists them by name.
func (f *Fleet) Tenants(ctx context.Context) ([]queue.Tenant, error) {
	tenants, err := f.conn.Directory().Tenants(ctx)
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

// Tenant returns one that exists.
func (f *Fleet) Tenant(ctx context.Context, name string) (queue.Tenant, error) {
	tenants, err := f.Tenants(ctx)
	if t := findTenant(tenants, name); t != nil && t.Name == name {
		return *t, err
	}
	if err == nil {
		err = fmt.Errorf("there is no tenant %.80q; `yardctl tenants list` names them, and `yardctl tenants add` adds one", name)
	}
	return queue.Tenant{}, err
}

// AddTenant refuses a name that is in use.
func (f *Fleet) AddTenant(ctx context.Context, t queue.Tenant) error {
	tenants, err := f.Tenants(ctx)
	if err != nil {
		return err
	}
	if twin := findTenant(tenants, t.Name); twin != nil {
		return fmt.Errorf("%w; `yardctl tenants set` changes its quotas", tenantExists(twin.Name))
	}
	return f.SetTenant(ctx, t)
}

// SetTenant gives the servers a tenant's account and streams, and the workers its quotas.
func (f *Fleet) SetTenant(ctx context.Context, t queue.Tenant) error {
	if err := f.pushTenant(ctx, t.Name); err != nil {
		return err
	}
	return f.conn.Directory().PutTenant(ctx, t)
}

// PurgeResults removes a tenant's results that are older than age.
func (f *Fleet) PurgeResults(ctx context.Context, tenant string, age time.Duration) error {
	if _, err := f.Tenant(ctx, tenant); err != nil {
		return err
	}
	return f.conn.Streams().PurgeResults(ctx, tenant, age)
}
