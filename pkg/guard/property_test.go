package guard_test

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandyard-project/sandyard/internal/testing/testproperty"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The generators draw from few names, so that policies and requests often meet.
// Sharing a generator between goroutines is a race in rapid, so these tests are not parallel.
var (
	anyName    = rapid.SampledFrom([]string{"python", "node"})
	anyPattern = rapid.SampledFrom([]string{"*", "a*", "a-b", "A_b", "*b", "c"})
	anySpec    = rapid.SampledFrom([]string{"a", "a-b", "A_B", "c", "cb", "-e"})
	anyMillis  = rapid.SampledFrom([]wire.Millis{0, 1, 50, 100, 1<<63 - 1})

	anyInstall = rapid.Custom(func(t *rapid.T) wire.InstallPolicy {
		return wire.InstallPolicy{
			Ecosystems: rapid.SliceOfN(anyName, 0, 4).Draw(t, "ecosystems"),
			Timeout:    anyMillis.Draw(t, "timeout"),
			Allow:      rapid.SliceOfN(anyPattern, 0, 2).Draw(t, "allow"),
			Deny:       rapid.SliceOfN(anyPattern, 0, 1).Draw(t, "deny"),
		}
	})
	anyPolicy = rapid.Custom(func(t *rapid.T) wire.Policy {
		return wire.Policy{
			Timeout:           anyMillis.Draw(t, "timeout"),
			BackgroundTimeout: anyMillis.Draw(t, "background timeout"),
			Languages:         rapid.Ptr(rapid.SliceOfN(anyName, 0, 2), true).Draw(t, "languages"),
			PackageInstall:    rapid.Ptr(anyInstall, true).Draw(t, "install"),
		}
	})
	anyRequest = rapid.Custom(func(t *rapid.T) *wire.ExecutionRequest {
		name := anyName.Draw(t, "name")
		requests := []*wire.ExecutionRequest{install(name, anySpec.Draw(t, "spec")), code(name), {Op: wire.OpRun}, {Op: wire.OpRun, Background: true}}
		return rapid.SampledFrom(requests).Draw(t, "request")
	})
)

func TestCheck_NarrowingNeverWidens(t *testing.T) {
	testproperty.Check(t, func(t *rapid.T) {
		workers, own := anyPolicy.Draw(t, "worker's"), anyPolicy.Draw(t, "own")
		for _, r := range rapid.SliceOfN(anyRequest, 20, 20).Draw(t, "requests") {
			first, second := guard.Check(r, profileWith(workers), guard.Chain{}), guard.Check(r, profileWith(own), guard.Chain{})
			r.Timeout = anyMillis.Draw(t, "timeout")
			both := guard.Check(under(own, r), profileWith(workers), guard.Chain{})
			if want := first.Allowed && second.Allowed; both.Allowed != want {
				t.Fatalf("allowed under both policies = %v, want %v", both.Allowed, want)
			}
			if both.Allowed && first.Timeout > 0 && (both.Timeout <= 0 || both.Timeout > first.Timeout) {
				t.Fatalf("narrowed timeout = %v, want at most %v", both.Timeout, first.Timeout)
			}
		}
	})
}

func TestCheck_ARuleThatPermitsAllChangesNothing(t *testing.T) {
	chain, err := guard.NewChain(map[string][]string{"python": {"all"}}, map[string]guard.Rule{"all": func(guard.Spec) bool { return true }})
	if err != nil {
		t.Fatal(err)
	}
	testproperty.Check(t, func(t *rapid.T) {
		r, profile := anyRequest.Draw(t, "request"), profileWith(anyPolicy.Draw(t, "policy"))
		if got, want := codeOf(guard.Check(r, profile, chain)), codeOf(guard.Check(r, profile, guard.Chain{})); got != want {
			t.Fatalf("code with the rule = %q, want %q", got, want)
		}
	})
}

func TestCheck_GlobsAgreeWithRegularExpressions(t *testing.T) {
	testproperty.Check(t, func(t *rapid.T) {
		pattern, name := rapid.StringMatching(`[ab*]{1,6}`).Draw(t, "pattern"), rapid.StringMatching(`[ab]{1,6}`).Draw(t, "name")
		policy := installs("node")
		policy.PackageInstall.Allow = []string{pattern}
		want := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(name)
		if got := guard.Check(install("node", name), profileWith(policy), guard.Chain{}).Allowed; got != want {
			t.Fatalf("%q allows %q = %v, want %v", pattern, name, got, want)
		}
	})
}
