package guard

import (
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxRequestPatterns bounds the work that a request's own policy can ask for.
const maxRequestPatterns = 1024

// checkPackages judges the specs of an install that every policy permits.
func checkPackages(r *wire.ExecutionRequest, profile string, policies []policy, rules Chain) *wire.Error {
	ecosystem := r.InstallEcosystem()
	if !hasRule(ecosystem) {
		return unsupported("profile %q permits installs for %.40q, but this build has no rule to check its specs", profile, ecosystem)
	}
	if r.Policy != nil {
		if refusal := checkRequestPatterns(r.Policy.PackageInstall); refusal != nil {
			return refusal
		}
	}
	specs := make([]Spec, len(r.Packages))
	for i, text := range r.Packages {
		var err error
		if specs[i], err = parseSpec(ecosystem, text); err != nil {
			return wire.Errorf(wire.CodeInvalidRequest, "packages[%d] %v; under profile %q, as under any, trying again will not help until it is rewritten", i, err, profile)
		}
	}
	for i, condition := range r.Conditions {
		if err := CheckCondition(condition); err != nil {
			return wire.Errorf(wire.CodeInvalidRequest, "the condition of packages[%d] is refused: %v", i, err)
		}
	}
	for _, p := range policies {
		if refusal := p.checkSpecs(ecosystem, specs); refusal != nil {
			return refusal
		}
	}
	for i, spec := range specs {
		if err := rules.check(spec); err != nil {
			return denied("profile %q does not permit packages[%d]: %v", profile, i, err)
		}
	}
	return nil
}

// checkRequestPatterns does for a request's policy what start-up does for a
// profile's: a deny entry that can match nothing must not pass for a protection.
func checkRequestPatterns(p *wire.InstallPolicy) *wire.Error {
	if n := len(p.Allow) + len(p.Deny); n > maxRequestPatterns {
		return wire.Errorf(wire.CodeTooLarge, "the request's own policy has %d allow and deny entries; the limit is %d", n, maxRequestPatterns)
	}
	known := knownEcosystems(p.Ecosystems)
	check := func(key string, patterns []string, valid func([]string, string) error) *wire.Error {
		for i, pattern := range patterns {
			if err := valid(known, pattern); err != nil {
				return wire.Errorf(wire.CodeInvalidRequest, "package_install.%s[%d] of the request's own policy: %v", key, i, err)
			}
		}
		return nil
	}
	if refusal := check("allow", p.Allow, CheckPattern); refusal != nil {
		return refusal
	}
	return check("deny", p.Deny, CheckDenyEntry)
}

// checkSpecs applies allow and deny.
func (p policy) checkSpecs(ecosystem string, specs []Spec) *wire.Error {
	rule := newPackageRule(p.PackageInstall, ecosystem)
	for i, spec := range specs {
		if err := rule.checkSpec(spec, p.filtered); err != nil {
			return denied("%s does not permit packages[%d] (%v)", p.title, i, err)
		}
	}
	return nil
}
