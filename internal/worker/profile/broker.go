package profile

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/extension"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Egress returns a sandbox's way out and the scope behind it, which the caller closes. It waits for the
// survey of the profile's registries. It returns nils if p is nil or its provider is not brokered.
// progress, if set, hears on the caller's goroutine what the survey is waiting for.
func (p *Profile) Egress(ctx context.Context, o egress.ScopeOptions, progress func(string)) (*providers.Egress, *egress.Scope, error) {
	if p == nil || !p.Public.Capabilities.Brokered {
		return nil, nil, nil
	}
	b, err := p.broker.get(ctx, progress)
	if err != nil {
		return nil, nil, err
	}
	policy, scope := &p.Config.Policy, b.broker.Scope(o)
	out := &providers.Egress{Serve: scope.Serve, AllowsName: scope.AllowsName, AllowsTunnel: scope.AllowsTunnel, Open: policy.NetworkEgress != egress.Deny, Registries: b.found}
	if out.Open {
		out.Filtered = policy.HasPackageRules()
		out.Loopback = slices.ContainsFunc(policy.NetworkAllowPrivate, func(private netip.Prefix) bool {
			return private.Overlaps(netip.MustParsePrefix("127.0.0.0/8")) || private.Contains(netip.IPv6Loopback())
		})
		out.NeedsProxy, out.Roots = b.broker.NeedsProxy(), scope.Roots()
	}
	if out.Roots != nil || out.Open && policy.WritableRoot {
		out.PublicRoots = b.publicRoots()
	}
	return out, scope, nil
}

// ExtensionBroker returns a broker of an extension's grants alone. Of the profile it takes only the private ranges.
func (s *Set) ExtensionBroker(p *Profile, routes, secrets []string) (*egress.Broker, error) {
	c, err := baseConfig(s.options, p.Config)
	if err != nil {
		return nil, err
	}
	for _, route := range routes {
		host, _, _ := strings.Cut(route, "/")
		c.Allow = append(c.Allow, egress.Allowed{Host: host, Rule: extension.CapabilityHTTP + route})
	}
	for _, name := range secrets {
		secret, known := s.options.Config.Extensions.Secrets[name]
		if !known {
			return nil, wire.Errorf(wire.CodePolicyUnenforceable, "secret:%s has been granted, but this worker's extensions.secrets lacks it", name)
		}
		c.Credentials = append(c.Credentials, *secret)
	}
	return egress.New(c)
}

// A broker is one profile's egress.Broker, and what went into it.
type broker struct {
	broker  *egress.Broker
	found   map[string][]providers.Registry
	sources []source
	// publicRoots reads this machine's bundle once, for all sessions.
	publicRoots func() []byte
}

func newBroker(ctx context.Context, p *Profile, progress func(string)) (*broker, error) {
	found, err := survey(ctx, p, progress)
	if err != nil {
		return nil, fmt.Errorf("find the registries of the profile %q: %w", p.Config.Name, err)
	}
	sources, unreachable := p.registries.sources(found)
	for _, ecosystem := range unreachable {
		p.log.Warn().Str("event", "config_warning").
			Msgf("no HTTPS registry is known for %s, so the broker allows none and applies no package rule to one; see package_registries", ecosystem)
	}
	c, err := brokerConfig(p.options, p.Config, sources)
	if err != nil {
		return nil, err
	}
	// Any other host that is allowed may be the unknown registry, in reach and unfiltered.
	others := c.Mode == egress.AllowAny || slices.ContainsFunc(c.Allow, func(a egress.Allowed) bool { return a.Rule != allowRegistries })
	if policy := &p.Config.Policy; len(unreachable) > 0 && policy.HasPackageRules() && policy.Strict && others {
		return nil, cannotEnforce(p.Config, "package rules on "+strings.Join(unreachable, ", ")+", whose registry is not known", "sets package_registries")
	}
	if hosts := unfilteredHosts(c); len(hosts) > 0 && p.Config.Policy.HasPackageRules() {
		p.log.Warn().Str("event", "config_warning").
			Msgf("package rules are not applied to an index on %s; if there is one, list it in package_registries", strings.Join(hosts, ", "))
	}
	b, err := egress.New(c)
	if err != nil {
		return nil, err
	}
	for _, warning := range b.UnusedCredentials() {
		p.log.Warn().Str("event", "config_warning").Msg(warning)
	}
	return &broker{broker: b, found: found, sources: sources, publicRoots: sync.OnceValue(egress.PublicRoots)}, nil
}

// baseConfig returns an empty allowlist with the profile's private ranges and the egress block, which holds for every broker.
func baseConfig(o *Options, p *config.Profile) (c egress.Config, err error) {
	c = egress.Config{Mode: egress.Allowlist, AllowPrivate: p.Policy.NetworkAllowPrivate, Withheld: map[string]string{}}
	c.Secret, c.LaterSecrets = o.Credentials.FleetSecret, o.Credentials.LaterSecrets
	block := o.Config.Egress
	if block.CAFile != "" {
		if c.ExtraRoots, err = statedir.ReadSmall(block.CAFile); err != nil {
			return c, o.Config.Errorf([]string{"egress", "ca_file"}, "%v", err)
		}
	}
	if block.UpstreamProxy != "" {
		c.UpstreamProxy, _ = url.Parse(block.UpstreamProxy) // checked when it was loaded
	}
	return c, nil
}

func brokerConfig(o *Options, p *config.Profile, sources []source) (egress.Config, error) {
	policy := &p.Policy
	if policy.NetworkEgress == egress.Deny {
		return egress.Config{Mode: egress.Deny}, nil
	}
	c, err := baseConfig(o, p)
	if err != nil {
		return c, err
	}
	c.Mode, c.Credentials = policy.NetworkEgress, policy.Credentials
	for _, entry := range policy.NetworkAllow {
		for _, host := range expand(entry, sources) {
			c.Allow = append(c.Allow, egress.Allowed{Host: host, Rule: entry, DownloadOnly: isGroup(entry)})
		}
	}
	if policy.HasPackageRules() {
		applyPackageRules(&c, p, sources, o.StateDir)
	}
	return c, nil
}
