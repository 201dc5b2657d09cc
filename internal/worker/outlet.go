package worker

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/egress/registry"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

// The entries of network_allow that stand for other hosts.
const (
	allowRegistries = "registries"
	allowGitHub     = "github"
)

// isGroup reports whether an entry of network_allow stands for other hosts, which are then only for downloads.
func isGroup(entry string) bool { return entry == allowRegistries || entry == allowGitHub }

// outletRetry is how long a failure to make an outlet is remembered.
const outletRetry = 5 * time.Second

// An outlet is one profile's broker, and what went into it.
type outlet struct {
	broker  *egress.Broker
	found   map[string][]providers.Registry
	allowed []egress.Allowed
	// publicRoots reads this machine's bundle once, for all sessions.
	publicRoots func() []byte
}

// outletOf makes a profile's outlet at its first use, since that may take a sandbox.
func (w *Worker) outletOf(ctx context.Context, p *profile, progress func(string)) (*outlet, error) {
	select {
	case p.making <- struct{}{}:
		defer func() { <-p.making }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if p.outlet == nil && time.Since(p.failedAt) > outletRetry {
		if p.outlet, p.failure = w.newOutlet(ctx, p, progress); p.failure != nil && ctx.Err() == nil {
			p.failedAt = time.Now()
		}
	}
	return p.outlet, p.failure
}

func (w *Worker) newOutlet(ctx context.Context, p *profile, progress func(string)) (*outlet, error) {
	found, err := w.survey(ctx, p, progress)
	if err != nil {
		return nil, fmt.Errorf("find the registries of the profile %q: %w", p.config.Name, err)
	}
	sources, unreachable := p.sources(found)
	for _, ecosystem := range unreachable {
		w.log.Warn().Str("event", "config_warning").Str("profile", p.config.Name).
			Msgf("no HTTPS registry is known for %s, so the broker allows none and applies no package rule to one; see package_registries", ecosystem)
	}
	settings, err := w.brokerConfig(p, sources)
	if err != nil {
		return nil, err
	}
	broker, err := egress.New(settings)
	if err != nil {
		return nil, err
	}
	// Any other host that is allowed may be the unknown registry, in reach and unfiltered.
	others := settings.Mode == egress.AllowAny || slices.ContainsFunc(settings.Allow, func(a egress.Allowed) bool { return a.Rule != allowRegistries })
	if len(unreachable) > 0 && p.hasPackageRules() && p.config.Policy.Strict && others {
		return nil, p.cannotEnforce("package rules on "+strings.Join(unreachable, ", ")+", whose registry is not known", "sets package_registries")
	}
	return &outlet{broker: broker, found: found, allowed: settings.Allow, publicRoots: sync.OnceValue(egress.PublicRoots)}, nil
}

func (w *Worker) brokerConfig(p *profile, sources []source) (c egress.Config, err error) {
	policy := &p.config.Policy
	c = egress.Config{AllowPrivate: policy.NetworkAllowPrivate, Secret: w.creds.FleetSecret, Withheld: map[string]string{}}
	switch policy.NetworkEgress {
	case config.EgressDeny:
		return egress.Config{Mode: egress.Deny}, nil
	case config.EgressAllowlist:
		c.Mode = egress.Allowlist
	case config.EgressAllow:
		c.Mode = egress.AllowAny
	}
	for _, entry := range policy.NetworkAllow {
		for _, host := range expand(entry, sources) {
			c.Allow = append(c.Allow, egress.Allowed{Host: host, Rule: entry, DownloadOnly: isGroup(entry)})
		}
	}
	for _, credential := range policy.Credentials {
		c.Credentials = append(c.Credentials, egress.Credential(credential))
	}
	if p.hasPackageRules() {
		p.applyPackageRules(&c, sources)
	}
	err = w.addCompanyEgress(&c)
	return c, err
}

// addCompanyEgress applies the egress block, which holds for every broker.
func (w *Worker) addCompanyEgress(c *egress.Config) (err error) {
	company := w.options.Config.parsed.Egress
	if company.CAFile != "" {
		if c.ExtraRoots, err = os.ReadFile(company.CAFile); err != nil {
			return w.options.Config.parsed.Errorf([]string{"egress", "ca_file"}, "%v", err)
		}
	}
	if company.UpstreamProxy != "" {
		c.UpstreamProxy, _ = url.Parse(company.UpstreamProxy) // checked when it was loaded
	}
	return nil
}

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

func (p *profile) hasPackageRules() bool {
	install := p.config.Policy.Permissions.PackageInstall
	return install != nil && (len(install.Allow) > 0 || len(install.Deny) > 0 || p.config.Policy.MinAge > 0)
}

// unfiltered lists the ecosystems whose registries are in reach, and whose protocol the broker does not know.
func (p *profile) unfiltered() []string {
	if !p.hasPackageRules() {
		return nil
	}
	return slices.DeleteFunc(p.ecosystems(), registry.Filters)
}

// applyPackageRules filters the registries that it can. Under strict it withholds the others, or a shell could dodge the rules.
func (p *profile) applyPackageRules(c *egress.Config, sources []source) {
	policy := &p.config.Policy
	var filtered []registry.Registry
	for _, s := range sources {
		if registry.Filters(s.ecosystem) {
			filtered = append(filtered, registry.Registry{Ecosystem: s.ecosystem, URL: s.url, DownloadHosts: downloadHosts[s.host()]})
		}
	}
	if len(filtered) > 0 {
		c.Filter = registry.NewFilter(registry.Rules{Permits: guard.NameRule(policy.Permissions.PackageInstall), MinAge: policy.MinAge, Strict: policy.Strict}, filtered)
	}
	for _, s := range sources {
		for _, host := range s.hosts() {
			// On a host that it shares with a filtered registry, the filter refuses what it does not know.
			if policy.Strict && !registry.Filters(s.ecosystem) && (c.Filter == nil || !slices.Contains(c.Filter.Hosts(), host)) {
				c.Withheld[host] = fmt.Sprintf("the profile's package rules cannot be enforced on the registry of %s, and strict is set", s.ecosystem)
			}
		}
	}
}

// Expansions returns the hosts that `registries` and `github` stand for in a
// profile's network_allow. Finding them may start a sandbox, which it removes.
func (w *Worker) Expansions(ctx context.Context, profile string, progress func(string)) (map[string][]string, error) {
	p := w.profiles[profile]
	if p == nil || !p.public.Capabilities.Brokered || p.config.Policy.NetworkEgress == config.EgressDeny {
		return nil, nil
	}
	o, err := w.outletOf(ctx, p, progress)
	if err != nil {
		return nil, err
	}
	expansions := map[string][]string{}
	for _, entry := range p.config.Policy.NetworkAllow {
		if isGroup(entry) {
			expansions[entry] = nil
		}
	}
	for _, allowed := range o.allowed {
		if hosts, expanded := expansions[allowed.Rule]; expanded {
			expansions[allowed.Rule] = append(hosts, allowed.Host)
		}
	}
	return expansions, nil
}
