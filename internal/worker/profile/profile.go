package profile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Profile is one configured kind of sandbox, ready for use. It does not change, and is safe for concurrent use.
type Profile struct {
	Config *config.Profile
	// Public is the profile's entry in the advert.
	Public    wire.Profile
	Provider  providers.Provider
	Abilities providers.Abilities

	options     *Options
	log         zerolog.Logger
	rules       guard.Chain
	enforcement enforcement
	// unenforceable, if set, refuses every job.
	unenforceable *wire.Error
	registries    registries
	broker        *lazyBroker
}

func newProfile(ctx context.Context, o *Options, c *config.Profile) (*Profile, error) {
	p := &Profile{Config: c, options: o, log: o.Log.With().Str("profile", c.Name).Logger()}
	var err error
	if p.rules, err = guard.NewChain(c.Backend.Rules, o.Rules); err != nil {
		return nil, o.Config.Errorf([]string{"profiles", c.Name, c.Type, "package_rules"}, "%v", err)
	}
	if err := p.makeProvider(ctx); err != nil {
		return nil, err
	}
	can := p.Provider.Capabilities()
	p.enforcement = enforcement{config: c, can: can, abilities: p.Abilities}
	if p.Enforces(wire.LimitDisk) && p.Abilities.Meter == nil {
		return nil, fmt.Errorf("the %s provider claims %s, and is not a providers.Meter", c.Type, wire.LimitDisk)
	}
	p.unenforceable = cmp.Or(p.enforcement.rootRefusal(ctx), p.enforcement.refusal())
	if c.Policy.WritableRoot && can.WritableRoot && can.DefaultImage == "" && (len(c.Policy.Images) == 0 || c.WarmPool > 0) {
		return nil, o.Config.Errorf([]string{"profiles", c.Name, "policy", "writable_root"},
			"needs an image; set %s.image, or else list some in policy.images and have no warm_pool", c.Type)
	}
	p.registries = registriesOf(c, can)
	p.broker = newLazyBroker(func(ctx context.Context, progress func(string)) (*broker, error) { return newBroker(ctx, p, progress) })

	p.Public = wire.Profile{
		Name: c.Name, Type: c.Type, Scope: c.Scope, Policy: c.Policy.Permissions, Capabilities: can, Digest: c.Digest(),
		Extensions: o.Config.Extensions.Enabled, Credentials: p.sessionCredentials(), Audience: p.audience(),
		Images: c.Policy.Images, WritableRoot: c.Policy.WritableRoot,
	}
	p.Public.Policy.BackgroundTimeout = wire.MillisOf(c.Policy.BackgroundTimeout)
	p.enforcement.advertise(&p.Public)

	// A broker with no registries shows every mistake in the policy's hosts and credentials.
	settings, err := brokerConfig(o, c, nil)
	if err != nil {
		return nil, err
	}
	if _, err := egress.New(settings); err != nil {
		return nil, o.Config.Errorf([]string{"profiles", c.Name, "policy"}, "%v", err)
	}
	return p, nil
}

func (p *Profile) makeProvider(ctx context.Context) error {
	c, o := p.Config, p.options
	typeKey := []string{"profiles", c.Name, "type"}
	factory, known := o.Providers[c.Type]
	if !known {
		return o.Config.Errorf(typeKey, "this worker has no provider %q; it has %s", c.Type, strings.Join(slices.Sorted(maps.Keys(o.Providers)), ", "))
	}
	settings := o.providerSettings(c.Type)
	settings.Profile, settings.Env, settings.Path, settings.AttachTo = c.Name, c.Env, c.Path, c.AttachTo
	settings.ConfigDir, settings.Log = filepath.Dir(o.Config.Path), p.log
	settings.Toolchain = providers.Toolchain{Runtimes: c.Backend.Runtimes, Installers: c.Backend.Installers, Registries: map[string][]string{}}
	for ecosystem, urls := range c.Backend.Registries {
		settings.Toolchain.Registries[ecosystem] = urls
	}
	settings.Limits, settings.Impersonate, settings.Network = c.Policy.Limits, c.Impersonates(), firewallOf(c)
	settings.WritableRoot, settings.SessionImages = c.Policy.WritableRoot, len(c.Policy.Images) > 0
	var decoded bool
	var badKey, err error
	settings.Decode = func(into any) error {
		decoded, badKey = true, c.DecodeBackend(into)
		return badKey
	}
	p.Provider, p.Abilities, err = providers.Make(ctx, factory, settings)
	switch {
	case badKey != nil:
		return badKey
	case err != nil:
		return o.Config.Errorf(typeKey, "the %s provider cannot be used: %v", c.Type, err)
	case !decoded:
		return c.DecodeBackend(&struct{}{}) // a provider that reads no keys has none
	}
	return nil
}

// audience says which tenants the profile serves. One that gives its jobs more than
// a sandbox was written for somebody, so a tenant who is added later does not get it unasked.
func (p *Profile) audience() wire.Audience {
	tenants, policy := p.Config.Tenants, &p.Config.Policy
	switch {
	case slices.Contains(tenants, config.AllTenants):
		return wire.Audience{}
	case tenants != nil:
		return wire.Audience{Tenants: tenants}
	}
	grants := len(policy.Credentials) + len(policy.ReadPaths) + len(policy.WritePaths) + len(policy.NetworkAllowPrivate)
	logsIn := p.options.Config.Images.AuthFile != "" && len(policy.Images) > 0 // its agents choose what the worker's logins fetch
	return wire.Audience{FirstOnly: grants > 0 || logsIn || p.Abilities.GrantsRights || !p.enforcement.isolates()}
}

// Check returns a request's effective timeout, or why the profile refuses it. It calls no provider.
func (p *Profile) Check(r *wire.ExecutionRequest) (timeout time.Duration, refusal *wire.Error) {
	verdict := guard.Check(r, &p.Public, p.rules)
	if !verdict.Allowed {
		return 0, verdict.Refusal
	}
	switch {
	case r.DryRun: // it runs nothing, so the provider has nothing to enforce
	case p.unenforceable != nil:
		return 0, p.unenforceable
	}
	return verdict.Timeout, p.checkIdentity(r)
}

// CheckNarrowing returns a refusal unless the network of a single sandbox can be narrowed.
func (p *Profile) CheckNarrowing() *wire.Error {
	if p.Enforces(wire.LimitNetwork) && (p.Public.Capabilities.Brokered || p.Config.Policy.NetworkEgress == egress.Deny) {
		return nil
	}
	return wire.Errorf(wire.CodePolicyUnenforceable, "the provider of profile %q cannot narrow one sandbox's network", p.Config.Name)
}

// Holds reports whether a sandbox is of the kind that the profile makes now.
func (p *Profile) Holds(sandbox *queue.SandboxRecord) bool {
	return p.Config.Type == sandbox.Provider() && p.Public.Capabilities.Attached == sandbox.Attached
}

// Enforces reports whether the provider claims a limit.
func (p *Profile) Enforces(limit wire.Limit) bool { return p.enforcement.enforces(limit) }

// DiskLimit returns disk_mb in bytes and what measures it, or 0 and nil if no disk limit holds. p may be nil.
func (p *Profile) DiskLimit() (bytes int64, meter providers.Meter) {
	if p == nil || p.Config.Policy.DiskMB == 0 || !p.Enforces(wire.LimitDisk) {
		return 0, nil
	}
	return p.Config.Policy.DiskMB << 20, p.Abilities.Meter
}

// Identity returns whom the back end acts as for a request, or nil for the worker itself. p and r may be nil.
func (p *Profile) Identity(r *wire.ExecutionRequest) *providers.Identity {
	if p == nil || r == nil || !p.Config.Impersonates() {
		return nil
	}
	return &providers.Identity{User: r.User, Groups: r.Groups}
}

// Authorize lets the back end decide whether the request's user may go ahead, and sets ref.As for that. p may be nil.
func (p *Profile) Authorize(ctx context.Context, ref providers.Ref, r *wire.ExecutionRequest) *wire.Error {
	// With no Impersonator such a profile runs no job, so this is a destroy of what another configuration made.
	if p == nil || !p.Config.Impersonates() || p.Abilities.Impersonator == nil {
		return nil
	}
	if refusal := p.checkIdentity(r); refusal != nil {
		return refusal
	}
	ref.As = p.Identity(r)
	return wire.AsError(p.Abilities.Impersonator.Authorize(ctx, ref, r.Op), wire.CodeProviderUnavailable)
}

// checkIdentity keeps a profile that acts as the user from falling back on the worker's own rights.
func (p *Profile) checkIdentity(r *wire.ExecutionRequest) *wire.Error {
	if p.Config.Impersonates() && r.User == "" {
		return wire.Errorf(wire.CodePermissionDenied,
			"the profile %q acts as the request's user (identity.mode: user), and the request names none; trying again will not help without one", p.Config.Name)
	}
	return nil
}
