package worker

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sandyard-project/sandyard/internal/config"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (p *profile) enforces(limit wire.Limit) bool {
	return slices.Contains(p.public.Capabilities.Enforces, limit)
}

func (p *profile) firewalled() bool {
	_, is := p.provider.(providers.Firewalled)
	return is
}

// hasWayOut reports whether sandboxes reach the hosts that the policy allows, and only those are opened to them.
func (p *profile) hasWayOut() bool {
	return p.public.Capabilities.Brokered || p.firewalled() && p.enforces(wire.LimitNetwork)
}

// unenforced lists the restrictions that the file sets and the provider cannot keep.
func (p *profile) unenforced() []string {
	policy := &p.config.Policy
	var keys []string
	for _, limit := range policy.Set {
		if !p.enforces(limit) {
			keys = append(keys, string(limit))
		}
	}
	can := p.public.Capabilities
	// With the broker as the only way out or with none at all, a shell cannot dodge them.
	if p.hasPackageRules() && (!p.enforces(wire.LimitNetwork) || p.firewalled()) {
		keys = append(keys, "package rules (allow, deny, min_age)")
	}
	if len(policy.Credentials) > 0 && !can.Brokered {
		keys = append(keys, "credentials")
	}
	return keys
}

// checkEnforceable returns the refusal of every job of a profile that asks for more than its provider can do.
func (p *profile) checkEnforceable() *wire.Error {
	c := p.config
	_, canImpersonate := p.provider.(providers.Impersonator)
	switch keys := p.unenforced(); {
	case p.impersonates() && !canImpersonate:
		return p.cannotEnforce("identity.mode: user", "removes that")
	case c.Environment == config.EnvironmentAttached && !p.public.Capabilities.Attached:
		return p.cannotEnforce("environment: attached", "removes that")
	case len(keys) > 0 && c.Policy.Strict:
		return p.cannotEnforce(strings.Join(keys, ", "), "removes that, sets strict: false, or mends what `worker check` reports")
	}
	return nil
}

func (p *profile) cannotEnforce(what, wayOut string) *wire.Error {
	return wire.Errorf(wire.CodePolicyUnenforceable,
		"the profile %q sets %s, which its %s provider cannot enforce here; trying again will not help until its operator %s",
		p.config.Name, what, p.config.Type, wayOut)
}

// unenforceableFor refuses a request that the provider could not hold to the policy. A dry run asks only the guard.
func (p *profile) unenforceableFor(r *wire.ExecutionRequest) *wire.Error {
	switch {
	case r.DryRun:
		return nil
	case p.unenforceable == nil && r.Op == wire.OpInstall && p.config.Policy.Strict && slices.Contains(p.unfiltered(), r.InstallEcosystem()):
		return wire.Errorf(wire.CodePolicyUnenforceable, "the profile %q sets package rules (allow, deny or min_age), which cannot be enforced on the "+
			"dependencies of %s packages; trying again will not help until its operator removes them or sets strict: false", p.config.Name, r.InstallEcosystem())
	}
	return p.unenforceable
}

// limitsInForce describes, for agents, the limits that really hold.
func (p *profile) limitsInForce() map[string]string {
	policy := &p.config.Policy
	limits := map[string]string{"idle_timeout": p.config.IdleTimeout.String()}
	for limit, value := range map[wire.Limit]float64{
		wire.LimitMemory: float64(policy.MemoryMB), wire.LimitCPU: policy.CPU,
		wire.LimitPids: float64(policy.Pids), wire.LimitDisk: float64(policy.DiskMB),
	} {
		if value > 0 && p.enforces(limit) {
			limits[string(limit)] = strconv.FormatFloat(value, 'f', -1, 64)
		}
	}
	if p.enforces(wire.LimitNetwork) {
		limits[string(wire.LimitNetwork)] = string(config.EgressDeny)
		if p.hasWayOut() {
			limits[string(wire.LimitNetwork)] = string(policy.NetworkEgress)
		}
	}
	if p.hasWayOut() && policy.NetworkEgress == config.EgressAllowlist {
		limits["network_allow"] = strings.Join(policy.NetworkAllow, ",")
	}
	if policy.MinAge > 0 && p.enforces(wire.LimitNetwork) && !p.firewalled() {
		limits["min_age"] = policy.MinAge.String()
	}
	return limits
}

// warnings lists what an operator should know about a profile that is valid.
func (p *profile) warnings() []string {
	c, can := p.config, p.public.Capabilities
	var warnings []string
	warn := func(when bool, format string, args ...any) {
		if when {
			warnings = append(warnings, fmt.Sprintf(format, args...))
		}
	}

	whose := "the worker's user"
	if can.Attached {
		whose = "their user on " + c.AttachTo
	}
	warn(can.Isolation == wire.IsolationNone, "the %s provider has no isolation: jobs can read, write and reach all that %s can", c.Type, whose)
	if p.unenforceable != nil {
		warn(true, "every job will be refused: %s", p.unenforceable.Message)
	} else {
		keys := p.unenforced()
		warn(len(keys) > 0, "the %s provider cannot enforce %s here; jobs run all the same, since strict is false", c.Type, strings.Join(keys, ", "))
	}
	dark := p.enforces(wire.LimitNetwork)
	warn(dark && !p.hasWayOut() && c.Policy.NetworkEgress != config.EgressDeny,
		"network_egress is %s, but the %s provider's sandboxes have no network at all", c.Policy.NetworkEgress, c.Type)
	warn(!dark && can.Isolation != wire.IsolationNone && !can.Attached && !slices.Contains(c.Policy.Set, wire.LimitNetwork) && c.Policy.NetworkEgress != config.EgressAllow,
		"the %s provider does not claim network_egress here, so its sandboxes may be able to reach the network", c.Type)
	warn(len(can.Languages) == 0 && c.Policy.Permissions.Languages == nil && c.Backend.Runtimes == nil,
		"the provider declares no language, so only commands can run; see language_runtimes")

	warn(c.Policy.NetworkEgress == config.EgressDeny && len(c.Policy.NetworkAllow)+len(c.Policy.Credentials) > 0,
		"network_allow and credentials have no effect, since network_egress is deny")
	warn(c.Policy.NetworkEgress == config.EgressAllow && p.hasPackageRules(),
		"package rules hold on the profile's registries, but with network_egress: allow a job can fetch packages from any other host")
	for _, ecosystem := range p.unfiltered() {
		warn(c.Policy.Strict, "package rules cannot be enforced on %s, so its installs and its registry are refused; see strict", ecosystem)
		warn(!c.Policy.Strict, "package rules hold for %s only on the packages that an install names, and min_age not at all", ecosystem)
	}

	if languages := c.Policy.Permissions.Languages; languages != nil {
		for _, language := range *languages {
			warn(!slices.Contains(can.Languages, language), "the language %s is permitted, but the provider does not declare it; see language_runtimes", language)
		}
	}
	if install := c.Policy.Permissions.PackageInstall; install != nil && len(install.Ecosystems) > 0 {
		warn(c.Scope == wire.PerRuntime, "installs are permitted with scope per_runtime: what one session installs, all of the agent's sessions get")
		warn(c.Policy.NetworkEgress == config.EgressDeny, "installs are permitted, but network_egress is deny: only packages within the sandbox's reach can be installed")
		for _, ecosystem := range install.Ecosystems {
			warn(!slices.Contains(can.Ecosystems, ecosystem), "the ecosystem %s is permitted, but the provider does not declare it; see package_installers", ecosystem)
		}
	}
	return warnings
}
