package guard

import (
	"errors"
	"fmt"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// NameRule returns a test of one package's name against p's Allow and Deny, as
// the guard applies them to a request's specs. Its error names the rule that
// refuses. It is safe for concurrent use. A nil p has no such rules.
func NameRule(p *wire.InstallPolicy) func(ecosystem, name string) error {
	if p == nil {
		p = &wire.InstallPolicy{}
	}
	rules := make(map[string]nameRule, len(grammars))
	for ecosystem, g := range grammars {
		rules[ecosystem] = newNameRule(p, g)
	}
	return func(ecosystem, name string) error {
		rule, ok := rules[ecosystem]
		if !ok {
			return errNoRule(ecosystem)
		}
		return rule.check(name)
	}
}

// A nameRule is allow and deny, compiled for one ecosystem.
type nameRule struct{ allow, deny matcher }

func newNameRule(p *wire.InstallPolicy, g grammar) nameRule {
	return nameRule{allow: newMatcher(p.Allow, g.same, g.nested), deny: newMatcher(p.Deny, g.alike, g.nested)}
}

// check points at a deny entry by its index, because the entry may be the very text of a spec.
func (r nameRule) check(name string) error {
	if at := r.deny.index(name); at >= 0 {
		return fmt.Errorf("it matches package_install.deny[%d]", at)
	}
	if len(r.allow.globs) > 0 && r.allow.index(name) < 0 {
		return errors.New("it is not in package_install.allow")
	}
	return nil
}
