// Package guard decides whether a request may run, and for how long, from the
// request and the profile alone. It does no I/O.
//
// An agent asks it before it touches a session, to fail early. The worker asks
// again, with authority, before it calls a provider. docs/policy.md gives the rules.
package guard

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Verdict is the guard's answer to one request. The zero Verdict denies.
type Verdict struct {
	Allowed bool
	// Timeout is how long an allowed job may run. Zero means that nothing set one.
	Timeout time.Duration
	// Refusal says why a request is not allowed. It quotes no package spec, unless a Rule's own reason does.
	Refusal *wire.Error
}

// Check decides on a request that has passed Validate.
//
// The profile's policy and the request's own are judged one after the other and
// never merged, so a request can only narrow what its profile permits.
// Operations that need no profile are always allowed, even with a nil profile.
func Check(r *wire.ExecutionRequest, profile *wire.Profile, rules Chain) Verdict {
	profile = cmp.Or(profile, &wire.Profile{})
	policies := []policy{{Policy: profile.Policy, title: titleOf(profile), filtered: profile.Capabilities.Brokered}}
	if r.Policy != nil {
		policies = append(policies, policy{Policy: *r.Policy, title: fmt.Sprintf("the request's own policy, under profile %q,", profile.Name)})
	}
	if r.Op.NeedsProfile() {
		if refusal := judge(r, profile, policies, rules); refusal != nil {
			return Verdict{Refusal: refusal}
		}
	}
	timeout := r.Timeout.Duration()
	for _, p := range policies {
		timeout = shorter(timeout, effectiveTimeout(p.Policy, r))
	}
	return Verdict{Allowed: true, Timeout: timeout}
}

func judge(r *wire.ExecutionRequest, profile *wire.Profile, policies []policy, rules Chain) *wire.Error {
	for _, p := range policies {
		if refusal := p.checkOperation(r); refusal != nil {
			return refusal
		}
	}
	if refusal := cmp.Or(checkImage(r, profile), checkUser(r, profile), checkBase(r, profile)); refusal != nil {
		return refusal
	}
	if r.Op == wire.OpPromote || r.Op == wire.OpInvoke {
		return checkExtension(r, profile)
	}
	if r.Op.MovesSnapshot() || r.Op == wire.OpFork {
		return checkSnapshotOperation(r, profile)
	}
	if r.Op == wire.OpCredential {
		return checkCredential(r, profile)
	}
	if r.Op == wire.OpKeep {
		if profile.Scope != wire.PerSession || profile.Capabilities.Attached {
			return unsupported("the profile %q makes no sandbox for each session, so there is none to keep", profile.Name)
		}
		return nil
	}
	if r.Op == wire.OpInstall {
		if refusal := checkPackages(r, profile.Name, policies, rules); refusal != nil {
			return refusal
		}
	}
	return checkCapabilities(r, profile)
}

// A policy is one of the two that a request must satisfy.
type policy struct {
	wire.Policy
	title string // the subject of a refusal's sentence
	// filtered says that a broker applies the package rules to what installers fetch. It never sees a request's own.
	filtered bool
}

func (p policy) checkOperation(r *wire.ExecutionRequest) *wire.Error {
	switch {
	case r.Op == wire.OpCode && p.Languages != nil && !slices.Contains(*p.Languages, r.Language):
		return denied("%s does not permit code in %.40q (languages: %s)", p.title, r.Language, list(*p.Languages))
	case r.Op != wire.OpInstall:
		return nil
	case p.PackageInstall == nil:
		return denied("%s does not permit installs (it has no package_install)", p.title)
	case !slices.Contains(p.PackageInstall.Ecosystems, r.InstallEcosystem()):
		return denied("%s does not permit installs for %.40q (package_install.ecosystems: %s)",
			p.title, r.InstallEcosystem(), list(p.PackageInstall.Ecosystems))
	}
	return nil
}

func checkExtension(r *wire.ExecutionRequest, profile *wire.Profile) *wire.Error {
	switch {
	case !profile.Extensions:
		return denied("extensions are off (extensions.enabled)")
	case r.Op == wire.OpPromote && !slices.Contains(profile.Capabilities.Operations, wire.OpGet):
		return unsupported("the provider of profile %q cannot read a file for a promotion", profile.Name)
	}
	return nil
}

// checkCredential does not quote the name, which may be a value that was typed in its place.
func checkCredential(r *wire.ExecutionRequest, profile *wire.Profile) *wire.Error {
	switch {
	case profile.Scope != wire.PerSession:
		return unsupported("the profile %q makes no sandbox for each session, so a session can have no credential of its own", profile.Name)
	case !profile.Capabilities.Brokered:
		return unsupported("the provider of profile %q has no broker, so a credential could not be kept from its sandboxes", profile.Name)
	case !slices.Contains(profile.Credentials, r.Credential):
		return denied("the profile %q has no credential of that name that a session can set (it has: %s); "+
			"one needs `from: session`, and a network_egress other than deny", profile.Name, list(profile.Credentials))
	}
	return nil
}

func checkCapabilities(r *wire.ExecutionRequest, profile *wire.Profile) *wire.Error {
	switch can := profile.Capabilities; {
	case !slices.Contains(can.Operations, r.Op):
		return unsupported("the provider of profile %q cannot carry out %s", profile.Name, r.Op)
	case r.Op == wire.OpEdit && (!slices.Contains(can.Operations, wire.OpGet) || !slices.Contains(can.Operations, wire.OpPut)):
		return unsupported("the provider of profile %q cannot both read and write a file, as an edit does", profile.Name)
	case r.Op == wire.OpCode && !slices.Contains(can.Languages, r.Language):
		return missingProgram("runtime", r.Language, can.Languages, profile, "language_runtimes")
	case r.Context != "" && !slices.Contains(can.Contexts, r.ContextLanguage()):
		return unsupported("the provider of profile %q has no contexts for %.40q (it has them for: %s)", profile.Name, r.ContextLanguage(), list(can.Contexts))
	case r.Sync != nil && !can.Syncs:
		return unsupported("the provider of profile %q can only copy a whole folder, and deletes nothing; remove the folder, and then put it", profile.Name)
	case r.Background && !can.Background:
		return unsupported("the provider of profile %q cannot run background jobs", profile.Name)
	case r.Op == wire.OpInstall && !slices.Contains(can.Ecosystems, r.InstallEcosystem()):
		return missingProgram("installer", r.InstallEcosystem(), can.Ecosystems, profile, "package_installers")
	case len(r.Conditions) > 0 && !can.Conditions:
		return unsupported("the provider of profile %q cannot install with environment markers or hashes, though pip can in a command", profile.Name)
	}
	return nil
}

const final = "; trying again will not help"

func denied(format string, args ...any) *wire.Error {
	return wire.Errorf(wire.CodePermissionDenied, format+final, args...)
}

func unsupported(format string, args ...any) *wire.Error {
	return wire.Errorf(wire.CodeCapabilityUnsupported, format+final, args...)
}

func missingProgram(kind, name string, has []string, profile *wire.Profile, key string) *wire.Error {
	return wire.Errorf(wire.CodeCapabilityUnsupported, "the provider of profile %q has no %s for %.40q (it has: %s)"+final+
		" until its operator installs one where sandboxes see it, or names it in %s, and restarts the worker", profile.Name, kind, name, list(has), key)
}

// list writes names for a message. A request's policy may hold any number, of any length.
func list(names []string) string {
	return fmt.Sprintf("%.200s", cmp.Or(strings.Join(names, ", "), "none"))
}
