// Package testproperty checks properties on the same cases in every run. The flag
// -rapid.seed, or RAPID_SEED, chooses others, and 0 new ones each time.
package testproperty

import (
	"cmp"
	"flag"
	"os"
	"regexp"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The command line is parsed later, and so wins.
func init() { _ = flag.Set("rapid.seed", cmp.Or(os.Getenv("RAPID_SEED"), "1")) }

// Check is rapid.Check, seeded.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	rapid.Check(t, property)
}

// NamesScopesApart requires that each scope's name has a form, and is no other's.
// It tries scopes that differ in one bit, which a name that is cut short confuses.
func NamesScopesApart(t *testing.T, form string, nameOf func(wire.Digest) string) {
	t.Helper()
	valid := regexp.MustCompile("^(?:" + form + ")$")
	Check(t, func(t *rapid.T) {
		first := wire.Address{Session: rapid.String().Draw(t, "session")}.Scope(wire.PerSession)
		owners := map[string]wire.Digest{nameOf(first): first}
		for i := range first {
			scope := first
			scope[i] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
			name := nameOf(scope)
			if other, taken := owners[name]; taken {
				t.Fatalf("%s and %s share the name %q", scope, other, name)
			}
			if !valid.MatchString(name) {
				t.Fatalf("the name of %s = %q, want %s", scope, name, form)
			}
			owners[name] = scope
		}
	})
}
