package worker

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/config"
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

// required lists the limits that the file sets, and the defaults that count as if it did.
// Those ask nothing of a provider that is chosen for isolating nothing.
func (p *profile) required() []wire.Limit {
	policy, can := &p.config.Policy, p.public.Capabilities
	limits := slices.Clone(policy.Set)
	require := func(when bool, limit wire.Limit) {
		if when && !slices.Contains(limits, limit) {
			limits = append(limits, limit)
		}
	}
	isolates := can.Isolation != "" && can.Isolation != wire.IsolationNone && !can.Attached
	require(isolates && policy.NetworkEgress != config.EgressAllow, wire.LimitNetwork)
	// A rented machine has a size of its own, and shares no memory with the worker or its other sandboxes.
	require(isolates && can.Isolation != wire.IsolationExternal, wire.LimitMemory)
	return limits
}

// unenforced lists the restrictions that the profile has and the provider cannot keep.
func (p *profile) unenforced() []string {
	policy := &p.config.Policy
	var keys []string
	for _, limit := range p.required() {
		switch {
		case p.enforces(limit):
		case slices.Contains(policy.Set, limit):
			keys = append(keys, string(limit))
		default:
			keys = append(keys, string(limit)+" (by default)")
		}
	}
	can := p.public.Capabilities
	// With the broker as the only way out or with none at all, a shell cannot dodge them.
	if p.hasPackageRules() && (!p.enforces(wire.LimitNetwork) || p.firewalled()) {
		keys = append(keys, "package rules (allow, deny, min_age)")
	}
	if p.opensDownloadOnlyHosts() {
		keys = append(keys, "download-only access to registries or github (to accept uploads, name their hosts in full in network_allow)")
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
