package worker

import (
	"slices"

	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

// network is the policy for a back end's own firewall. With no survey, only the
// registries that the profile names are known; a preset that has no host stays as it is.
func (p *profile) network() providers.Network {
	policy := &p.config.Policy
	network := providers.Network{Open: policy.NetworkEgress == config.EgressAllow}
	network.Unverified = !policy.Strict || network.Open && !p.hasPackageRules()
	if policy.NetworkEgress != config.EgressAllowlist {
		return network
	}
	var sources []source
	if install := policy.Permissions.PackageInstall; install != nil {
		for _, ecosystem := range install.Ecosystems {
			if s, ok := sourceOf(ecosystem, p.config.Backend.Registries[ecosystem]); ok {
				sources = append(sources, s)
			}
		}
	}
	for _, entry := range policy.NetworkAllow {
		hosts := expand(entry, sources)
		if len(hosts) == 0 {
			hosts = []string{entry}
		}
		network.Allow = append(network.Allow, hosts...)
	}
	return network
}

// opensDownloadOnlyHosts reports whether a back end's firewall, which cannot tell
// an upload from a download, opens a host that only registries or github allows.
func (p *profile) opensDownloadOnlyHosts() bool {
	named := p.config.Policy.NetworkAllow
	return p.firewalled() && slices.ContainsFunc(p.network().Allow, func(host string) bool {
		return !slices.Contains(named, host) && !slices.Contains(named, host+":443")
	})
}
