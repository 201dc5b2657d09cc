package profile

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/egress/registry"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// applyPackageRules filters the registries that it can. Under strict it withholds the others, or a shell could dodge the rules.
func applyPackageRules(c *egress.Config, p *config.Profile, sources []source, stateDir string) {
	var filtered []registry.Registry
	sources = withSourcesInEnv(sources, p.Env)
	for _, s := range sources {
		if !s.git {
			filtered = append(filtered, registry.Registry{Ecosystem: s.ecosystem, URL: s.url, DownloadHosts: downloadHosts[s.host()]})
		}
	}
	policy := &p.Policy
	if len(filtered) > 0 {
		rules := registry.Rules{Policy: *policy.Permissions.PackageInstall, MinAge: policy.MinAge, Strict: policy.Strict}
		c.Filter = registry.NewFilter(rules, filtered, stateDir)
	}
	for _, s := range sources {
		// On a host that it shares with a filtered registry, the filter refuses what it does not know.
		if policy.Strict && s.git && (c.Filter == nil || !slices.Contains(c.Filter.Hosts(), s.host())) {
			c.Withheld[s.host()] = "the profile's package rules can be enforced on a sparse index of cargo's, but not on this git index, and strict is set"
		}
	}
}

// registryVariables match the variables that give each ecosystem's installers a registry.
var registryVariables = map[string]*regexp.Regexp{
	wire.EcosystemPython: regexp.MustCompile(`^(?:(?:PIP|UV)_(?:EXTRA_)?INDEX_URL|UV_(?:DEFAULT_)?INDEX)$`),
	wire.EcosystemNode:   regexp.MustCompile(`^(?i:p?npm_config_(?:@.+:)?registry|YARN_REGISTRY|YARN_NPM_REGISTRY_SERVER)$`),
	wire.EcosystemGo:     regexp.MustCompile(`^GOPROXY$`),
	wire.EcosystemCargo:  regexp.MustCompile(`^CARGO_REGISTRIES_\w+_INDEX$`),
}

// urlsInList finds the URLs in such a variable. It may hold several, and uv's may have names before them.
var urlsInList = regexp.MustCompile(`(?:sparse\+)?https://[^\s,|]+`)

// withSourcesInEnv adds the registries that a profile's env names. The rules hold on them, but registries does not allow them.
func withSourcesInEnv(sources []source, env map[string]string) []source {
	sources = slices.Clone(sources)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		for ecosystem, variable := range registryVariables {
			if !variable.MatchString(name) {
				continue
			}
			for _, url := range urlsInList.FindAllString(env[name], -1) {
				if s, ok := installersSource(ecosystem, url); ok && !slices.ContainsFunc(sources, s.equal) {
					sources = append(sources, s)
				}
			}
		}
	}
	return sources
}

// unfilteredHosts lists the entries of network_allow that an index could lie behind without the rules being applied to it.
func unfilteredHosts(c egress.Config) (entries []string) {
	for _, a := range c.Allow {
		host := strings.TrimSuffix(strings.ToLower(a.Host), ":443")
		if (c.Filter == nil || !slices.Contains(c.Filter.Hosts(), host)) && c.Withheld[host] == "" && !slices.Contains(entries, a.Rule) {
			entries = append(entries, a.Rule)
		}
	}
	return entries
}
