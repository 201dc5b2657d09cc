package worker

import (
	"slices"

	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// audience says which tenants a profile serves. One that gives its jobs more
// than a sandbox was written for somebody, so a tenant who is added later does not get it unasked.
func (p *profile) audience() wire.Audience {
	tenants, policy := p.config.Tenants, &p.config.Policy
	switch {
	case slices.Contains(tenants, config.AllTenants):
		return wire.Audience{}
	case tenants != nil:
		return wire.Audience{Tenants: tenants}
	}
	if provider, is := p.provider.(providers.Granting); is && provider.GrantsRights() {
		return wire.Audience{FirstOnly: true}
	}
	can := p.public.Capabilities
	grants := len(policy.Credentials) + len(policy.ReadPaths) + len(policy.WritePaths) + len(policy.NetworkAllowPrivate)
	return wire.Audience{FirstOnly: grants > 0 || can.Attached || can.Isolation == wire.IsolationNone || can.Isolation == ""}
}

// servesTenant reports whether a profile serves a tenant.
func (m *member) servesTenant(p *profile, tenant string) bool {
	return p.public.Audience.Includes(tenant, m.queue.FirstTenant())
}
