package guard

import (
	"fmt"
	"maps"
	"slices"
)

// A Rule is a user's own test of a spec, and returns true to permit it. It sees
// only specs that all else has permitted, so it can only narrow. A panic
// refuses the spec. It must be safe for concurrent use.
//
// To give a reason, it returns the result of Spec.Refuse.
type Rule func(Spec) bool

// Refuse returns false, and records why the Rule that was given s refuses it.
// The agent and the audit get the first 300 characters of the reason.
func (s Spec) Refuse(reason string) bool {
	if s.reason != nil {
		*s.reason = reason
	}
	return false
}

// A Chain holds the rules that one profile applies after the built-in ones.
// The zero Chain has none.
type Chain struct {
	rules map[string][]namedRule // by ecosystem
}

type namedRule struct {
	name    string
	permits Rule
}

// NewChain looks up, among the registered rules, those that names lists for each
// ecosystem. An unknown rule or ecosystem is an error.
func NewChain(names map[string][]string, registered map[string]Rule) (Chain, error) {
	c := Chain{rules: map[string][]namedRule{}}
	for _, ecosystem := range slices.Sorted(maps.Keys(names)) {
		if !hasRule(ecosystem) {
			return Chain{}, errNoRule(ecosystem)
		}
		for _, name := range names[ecosystem] {
			if registered[name] == nil {
				return Chain{}, fmt.Errorf("no package rule named %q is registered (this worker has: %s)", name, list(slices.Sorted(maps.Keys(registered))))
			}
			c.rules[ecosystem] = append(c.rules[ecosystem], namedRule{name, registered[name]})
		}
	}
	return c, nil
}

func (c Chain) check(spec Spec) error {
	for _, rule := range c.rules[spec.Ecosystem] {
		if err := rule.check(spec); err != nil {
			return err
		}
	}
	return nil
}

func (r namedRule) check(spec Spec) (err error) {
	defer func() {
		if recover() != nil { // the value is dropped, since it may quote the spec
			err = fmt.Errorf("the package rule %q panicked on it", r.name)
		}
	}()
	spec.reason = new(string)
	switch {
	case r.permits(spec):
		return nil
	case *spec.reason == "":
		return fmt.Errorf("the package rule %q refuses it", r.name)
	}
	return fmt.Errorf("the package rule %q refuses it (%.300s)", r.name, *spec.reason)
}
