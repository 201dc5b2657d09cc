// Package kubernetes runs each sandbox as a pod, with a persistent volume claim
// for its files. All that there is to know of a sandbox is in the cluster, so
// any worker of the fleet can take it over.
package kubernetes

import (
	"context"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/confighash"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var (
	_ providers.Factory      = New
	_ providers.Discarder    = (*provider)(nil)
	_ providers.Granting     = (*provider)(nil)
	_ providers.Impersonator = (*provider)(nil)
	_ providers.Snapshotter  = (*provider)(nil)
)

type provider struct {
	cluster  *cluster
	keys     keys
	settings providers.Settings
	site     program.Site
	// owner is the fleet's value of container.LabelOwner.
	owner     string
	witnesses witnessLog
}

// New is the providers.Factory of the type kubernetes.
func New(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	made, _, err := providers.Make(ctx, newProvider, settings) // so that a wrapper inherits its abilities
	return made, err
}

func newProvider(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	k, err := readKeys(settings)
	if err != nil {
		return nil, err
	}
	c, err := reachCluster(ctx, k)
	if err != nil {
		return nil, err
	}
	if settings.AttachTo != "" {
		return newAttached(c, settings)
	}
	return &provider{
		cluster: c, keys: k, settings: settings, site: container.Site(settings, k.Image),
		owner: confighash.Of(struct{ Fleet wire.PublicKey }{settings.Fleet}),
	}, nil
}

// GrantsRights counts pull secrets where requests choose what those fetch.
func (p *provider) GrantsRights() bool {
	return p.keys.UnsafeMountToken || p.settings.SessionImages && len(p.keys.PullSecrets) > 0
}

func (p *provider) Capabilities() wire.Capabilities {
	capabilities := container.Capabilities(p.settings, p.site)
	capabilities.Isolation, capabilities.Movable, capabilities.Brokered = wire.IsolationContainer, true, true
	capabilities.Snapshots = true
	capabilities.Enforces = []wire.Limit{wire.LimitMemory, wire.LimitCPU}
	if p.probesNetwork() || p.keys.NetworkPolicy {
		capabilities.Enforces = append(capabilities.Enforces, wire.LimitNetwork)
	}
	return capabilities
}
