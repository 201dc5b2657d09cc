package profile

import (
	"context"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An enforcement compares what a profile asks for with what its provider can do.
type enforcement struct {
	config    *config.Profile
	can       wire.Capabilities
	abilities providers.Abilities
}

func (e enforcement) enforces(limit wire.Limit) bool { return slices.Contains(e.can.Enforces, limit) }

func (e enforcement) isolates() bool {
	return e.can.Isolation != "" && e.can.Isolation != wire.IsolationNone && !e.can.Attached
}

// reachesAllowedHosts reports whether sandboxes reach the hosts that the policy allows, and no others.
func (e enforcement) reachesAllowedHosts() bool {
	return e.can.Brokered || e.abilities.Firewalled && e.enforces(wire.LimitNetwork)
}

// holdsPackageRules reports whether the broker is the only way out, or there is none, so that a shell cannot dodge the rules.
func (e enforcement) holdsPackageRules() bool {
	return e.enforces(wire.LimitNetwork) && !e.abilities.Firewalled
}

// unenforced lists the restrictions that the profile has and the provider cannot keep.
func (e enforcement) unenforced() (keys []string) {
	policy := &e.config.Policy
	add := func(when bool, key string) {
		if when {
			keys = append(keys, key)
		}
	}
	for _, limit := range policy.Set {
		add(!e.enforces(limit), string(limit))
	}
	// Some defaults count as written, unless the provider was chosen for isolating nothing.
	addDefault := func(when bool, limit wire.Limit) {
		add(when && e.isolates() && !e.enforces(limit) && !slices.Contains(policy.Set, limit), string(limit)+" (by default)")
	}
	addDefault(policy.NetworkEgress != egress.AllowAny, wire.LimitNetwork)
	for _, limit := range policy.RequiredDefaults() {
		// A rented machine has a size of its own, and shares nothing with the worker or its other sandboxes.
		addDefault(e.can.Isolation != wire.IsolationExternal, limit)
	}

	add(policy.HasPackageRules() && !e.holdsPackageRules(), "package rules (allow, deny, min_age)")
	add(e.abilities.Firewalled && opensDownloadOnlyHosts(e.config),
		"download-only access to registries or github (to accept uploads, name their hosts in full in network_allow)")
	add(len(policy.Credentials) > 0 && !e.can.Brokered, "credentials")
	return keys
}

// refusal returns the answer to every job of a profile that asks for more than its provider can do, or nil.
func (e enforcement) refusal() *wire.Error {
	c := e.config
	switch keys := e.unenforced(); {
	case c.Impersonates() && e.abilities.Impersonator == nil:
		return cannotEnforce(c, "identity.mode: user", "removes that")
	case c.Environment == config.EnvironmentAttached && !e.can.Attached:
		return cannotEnforce(c, "environment: attached", "removes that")
	case len(keys) > 0 && c.Policy.Strict:
		return cannotEnforce(c, strings.Join(keys, ", "), "removes that, sets strict: false, or mends what `worker check` reports")
	}
	return nil
}

// rootRefusal returns the answer to every job of a profile whose provider cannot give it a writable root, or nil.
// Strict makes no difference, since jobs would run as another user than they expect.
func (e enforcement) rootRefusal(ctx context.Context) *wire.Error {
	if !e.config.Policy.WritableRoot || e.can.WritableRoot {
		return nil
	}
	if checker := e.abilities.RootChecker; checker != nil {
		if err := checker.CheckWritableRoot(ctx); err != nil {
			return cannotEnforce(e.config, "writable_root", "removes that, or mends this: "+err.Error())
		}
	}
	return cannotEnforce(e.config, "writable_root", "removes that, or uses the local provider")
}

func cannotEnforce(c *config.Profile, what, remedy string) *wire.Error {
	return wire.Errorf(wire.CodePolicyUnenforceable,
		"the profile %q sets %s, which its %s provider cannot enforce here; trying again will not help until its operator %s", c.Name, what, c.Type, remedy)
}

// advertise tells agents the limits that really hold.
func (e enforcement) advertise(public *wire.Profile) {
	policy := &e.config.Policy
	limits := map[string]string{"idle_timeout": e.config.IdleTimeout.String()}
	if e.enforces(wire.LimitNetwork) {
		limits[string(wire.LimitNetwork)] = string(egress.Deny)
		if e.reachesAllowedHosts() {
			limits[string(wire.LimitNetwork)] = string(policy.NetworkEgress)
		}
	}
	if e.reachesAllowedHosts() && policy.NetworkEgress == egress.Allowlist {
		limits["network_allow"] = strings.Join(policy.NetworkAllow, ",")
	}
	if policy.MinAge > 0 && e.holdsPackageRules() {
		limits["min_age"] = policy.MinAge.String()
	}
	public.Limits = limits
	policy.Advertise(public)
}
