package profile

import (
	"net/url"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The entries of network_allow that stand for other hosts.
const (
	allowRegistries = "registries"
	allowGitHub     = "github"
)

// isGroup reports whether an entry of network_allow stands for other hosts, which are then only for downloads.
func isGroup(entry string) bool { return entry == allowRegistries || entry == allowGitHub }

// expand returns the hosts that an entry of network_allow stands for.
func expand(entry string, sources []source) (hosts []string) {
	switch entry {
	case allowGitHub:
		return egress.GitHubHosts()
	case allowRegistries:
		for _, s := range sources {
			hosts = append(hosts, s.hosts()...)
		}
		slices.Sort(hosts)
		return slices.Compact(hosts)
	}
	return []string{entry}
}

// downloadHosts maps an index to the other hosts that serve its files.
var downloadHosts = map[string][]string{
	"pypi.org":        {"files.pythonhosted.org"},
	"test.pypi.org":   {"test-files.pythonhosted.org"},
	"index.crates.io": {"static.crates.io"},
}

// A source is a registry that the broker can reach.
type source struct {
	ecosystem string
	url       *url.URL
	// git says that it is an index of cargo's in a git repository, which no filter can read.
	git bool
}

// sourceOf reports false for a URL that the broker cannot reach.
func sourceOf(ecosystem, registryURL string) (source, bool) {
	u, err := url.Parse(strings.TrimPrefix(registryURL, "sparse+"))
	if err != nil || u.Scheme != "https" || u.Host == "" {
		return source{}, false
	}
	u.User = nil
	git := ecosystem == wire.EcosystemCargo && strings.HasPrefix(registryURL, "https") && strings.HasSuffix(registryURL, ".git")
	return source{ecosystem, u, git}, true
}

// installersSource is sourceOf for a URL as the installer itself reads it. To cargo, an index is sparse only if it says so.
func installersSource(ecosystem, registryURL string) (source, bool) {
	s, ok := sourceOf(ecosystem, registryURL)
	s.git = ecosystem == wire.EcosystemCargo && !strings.HasPrefix(registryURL, "sparse+")
	return s, ok
}

func (s source) equal(other source) bool {
	return s.ecosystem == other.ecosystem && s.host() == other.host() && strings.TrimRight(s.url.Path, "/") == strings.TrimRight(other.url.Path, "/")
}

func (s source) host() string { return strings.TrimSuffix(strings.ToLower(s.url.Host), ":443") }

func (s source) hosts() []string { return append([]string{s.host()}, downloadHosts[s.host()]...) }

// firewallOf returns the policy for a back end's own firewall. There is no survey, so only the
// registries that the profile names are known, and a group that has no host stays as it is written.
func firewallOf(c *config.Profile) providers.Network {
	policy := &c.Policy
	network := providers.Network{Open: policy.NetworkEgress == egress.AllowAny}
	network.Unverified = !policy.Strict || network.Open && !policy.HasPackageRules()
	if policy.NetworkEgress != egress.Allowlist {
		return network
	}
	var sources []source
	if install := policy.Permissions.PackageInstall; install != nil {
		for _, ecosystem := range install.Ecosystems {
			for _, url := range c.Backend.Registries[ecosystem] {
				if s, ok := sourceOf(ecosystem, url); ok {
					sources = append(sources, s)
				}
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
// an upload from a download, would open a host that only a group allows.
func opensDownloadOnlyHosts(c *config.Profile) bool {
	named := c.Policy.NetworkAllow
	return slices.ContainsFunc(firewallOf(c).Allow, func(host string) bool {
		return !slices.Contains(named, host) && !slices.Contains(named, host+":443")
	})
}
