package profile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// warnings lists what an operator should know about a profile that is valid.
func warnings(p *Profile) []string {
	c, can := p.Config, p.Public.Capabilities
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
		keys := p.enforcement.unenforced()
		warn(len(keys) > 0, "the %s provider cannot enforce %s here; jobs run all the same, since strict is false", c.Type, strings.Join(keys, ", "))
	}
	warn(p.Enforces(wire.LimitNetwork) && !p.enforcement.reachesAllowedHosts() && c.Policy.NetworkEgress != egress.Deny,
		"network_egress is %s, but the %s provider's sandboxes have no network at all", c.Policy.NetworkEgress, c.Type)
	warn(len(can.Languages) == 0 && c.Policy.Permissions.Languages == nil && c.Backend.Runtimes == nil,
		"the provider declares no language, so only commands can run; see language_runtimes")

	warn(len(c.Policy.Images) > 0 && !can.Images, "images has no effect, since the %s provider cannot give a session an image of its own", c.Type)

	warn(c.Policy.NetworkEgress == egress.Deny && len(c.Policy.NetworkAllow)+len(c.Policy.Credentials) > 0,
		"network_allow and credentials have no effect, since network_egress is deny")
	warn(c.Policy.NetworkEgress == egress.AllowAny && len(c.Policy.NetworkAllow) > 0,
		"network_allow restricts nothing, since network_egress: allow opens every public host; allowlist opens only those listed")
	warn(c.Policy.NetworkEgress == egress.AllowAny && c.Policy.HasPackageRules(),
		"package rules hold on the profile's registries, but with network_egress: allow a job can fetch packages from any other host")

	if languages := c.Policy.Permissions.Languages; languages != nil {
		for _, language := range *languages {
			warn(!slices.Contains(can.Languages, language), "the language %s is permitted, but the provider does not declare it; see language_runtimes", language)
		}
	}
	if install := c.Policy.Permissions.PackageInstall; install != nil && len(install.Ecosystems) > 0 {
		warn(c.Scope == wire.PerRuntime, "installs are permitted with scope per_runtime: what one session installs, all of the agent's sessions get")
		warn(c.Policy.NetworkEgress == egress.Deny, "installs are permitted, but network_egress is deny: only packages within the sandbox's reach can be installed")
		for _, ecosystem := range install.Ecosystems {
			warn(!slices.Contains(can.Ecosystems, ecosystem), "the ecosystem %s is permitted, but the provider does not declare it; see package_installers", ecosystem)
		}
	}
	return warnings
}
