package guard_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func profileWith(p wire.Policy) *wire.Profile {
	return &wire.Profile{Name: "lab", Policy: p, Capabilities: wire.Capabilities{
		Operations: wire.SandboxOps(), Languages: []string{"python", "node"}, Ecosystems: guard.Ecosystems(),
	}}
}

func languages(names ...string) wire.Policy { return wire.Policy{Languages: &names} }

func installs(ecosystems ...string) wire.Policy {
	return wire.Policy{PackageInstall: &wire.InstallPolicy{Ecosystems: ecosystems}}
}

func code(language string) *wire.ExecutionRequest {
	return &wire.ExecutionRequest{Op: wire.OpCode, Language: language}
}

func install(ecosystem string, specs ...string) *wire.ExecutionRequest {
	return &wire.ExecutionRequest{Op: wire.OpInstall, Ecosystem: ecosystem, Packages: specs}
}

func under(p wire.Policy, r *wire.ExecutionRequest) *wire.ExecutionRequest {
	r.Policy = &p
	return r
}

func codeOf(v guard.Verdict) wire.Code {
	if v.Refusal == nil {
		return ""
	}
	return v.Refusal.Code
}

func TestCheck_TellsNotPermittedFromCannotDo(t *testing.T) {
	t.Parallel()
	const denied, unsupported, invalid = wire.CodePermissionDenied, wire.CodeCapabilityUnsupported, wire.CodeInvalidRequest
	noInstaller := profileWith(installs("python"))
	noInstaller.Capabilities.Ecosystems = nil
	for name, c := range map[string]struct {
		profile *wire.Profile
		request *wire.ExecutionRequest
		want    wire.Code
		says    string
	}{
		"a declared language":         {profileWith(wire.Policy{}), code("node"), "", ""},
		"an undeclared language":      {profileWith(wire.Policy{}), code("ruby"), unsupported, "python, node"},
		"a listed, undeclared one":    {profileWith(languages("ruby")), code("ruby"), unsupported, "runtime"},
		"an unlisted, undeclared one": {profileWith(languages("python")), code("ruby"), denied, "languages: python"},
		"code with no languages":      {profileWith(languages()), code("python"), denied, "languages: none"},
		"a command with no languages": {profileWith(languages()), &wire.ExecutionRequest{Op: wire.OpRun}, "", ""},
		"an install by default":       {profileWith(wire.Policy{}), install("", "-bad"), denied, "package_install"},
		"an install for Python":       {profileWith(installs("python")), install("", "six"), "", ""},
		"another ecosystem":           {profileWith(installs("python")), install("node", "q"), denied, "ecosystems: python"},
		"an ecosystem with no rule":   {profileWith(installs("ruby")), install("ruby", "q"), unsupported, "no rule"},
		"no installer":                {noInstaller, install("", "six"), unsupported, "names it in package_installers"},
		"a bad spec and no installer": {noInstaller, install("", "six", "-e."), invalid, "packages[1]"},
		"a wider request":             {profileWith(wire.Policy{}), under(installs("python"), install("", "six")), denied, "the policy of"},
		"a narrower request":          {profileWith(installs("python")), under(wire.Policy{}, install("", "six")), denied, "request's own"},
		"an undeclared operation":     {&wire.Profile{Name: "lab"}, &wire.ExecutionRequest{Op: wire.OpGet}, unsupported, "get"},
		"destroy":                     {&wire.Profile{}, &wire.ExecutionRequest{Op: wire.OpDestroy}, "", ""},
		"sessions":                    {nil, &wire.ExecutionRequest{Op: wire.OpSessions}, "", ""},
	} {
		v := guard.Check(c.request, c.profile, guard.Chain{})
		if codeOf(v) != c.want || v.Allowed != (c.want == "") {
			t.Errorf("%s: allowed %v, refusal %v; want code %q", name, v.Allowed, v.Refusal, c.want)
			continue
		}
		for _, part := range []string{c.says, `"lab"`, "will not help"} {
			if v.Refusal != nil && !strings.Contains(v.Refusal.Message, part) {
				t.Errorf("%s: message %q, want it to hold %q", name, v.Refusal.Message, part)
			}
		}
	}
}

func TestCheck_TakesTheShortestTimeout(t *testing.T) {
	t.Parallel()
	policy := installs("python")
	policy.Timeout, policy.PackageInstall.Timeout = 100, 500
	own := installs("python")
	own.Timeout = 200
	for name, c := range map[string]struct {
		request *wire.ExecutionRequest
		want    wire.Millis
	}{
		"the profile's":        {code("python"), 100},
		"the install's":        {install("", "six"), 500},
		"a lower request":      {&wire.ExecutionRequest{Op: wire.OpRun, Timeout: 99}, 99},
		"a higher request":     {&wire.ExecutionRequest{Op: wire.OpRun, Timeout: 1<<63 - 1}, 100},
		"a higher own policy":  {under(own, code("python")), 100},
		"a lower own policy":   {under(own, install("", "six")), 200},
		"an own policy's zero": {under(wire.Policy{}, code("python")), 100},
	} {
		if got := guard.Check(c.request, profileWith(policy), guard.Chain{}).Timeout; got != c.want.Duration() {
			t.Errorf("%s: timeout %v, want %v", name, got, c.want.Duration())
		}
	}
}

func TestCheck_NoSpellingPassesADenyOrWidensAnAllow(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		ecosystem, pattern, spec string
		allows, denies           bool
	}{
		{"python", "Foo_Bar", "foo.-bar[x]==1", true, true},
		{"python", "foo.*", "FOO_bar", true, true},
		{"python", "foo-*", "foobar", false, false},
		{"python", "foo", "foo2", false, false},
		{"python", "foo-", "foo", false, false},
		{"python", "a*ab", "ab", false, false},
		{"python", strings.Repeat("a*", 100) + "b", strings.Repeat("a", 256), false, false},
		{"node", "jsonstream", "JSONStream@1", false, true},
		{"node", "left-pad", "left_pad", false, false},
		{"node", "node", "@types/node", false, false},
		{"node", "@types/*", "@types/node@20", true, true},
		{"node", "@types/*", "@types-x/node", false, false},
		{"cargo", "cargo-edit", "Cargo_Edit@^1", true, true},
		{"go", "example.com/tool", "example.com/tool@v1", true, true},
		{"go", "example.com/tool", "example.com/tool/v2/cmd/x@latest", true, true},
		{"go", "example.com/tool", "example.com/toolbox@latest", false, false},
		{"go", "example.com/tool", "example.com/Tool@latest", false, true},
		{"go", "example.com/tool", "example.com/tool.git/cmd@latest", false, true},
		{"go", "example.com/*/tool", "example.com/a/tool/cmd@latest", true, true},
		{"go", "example.com", "example.com.example.org/tool@latest", false, false},
	} {
		allow, deny := installs(c.ecosystem), installs(c.ecosystem)
		allow.PackageInstall.Allow, deny.PackageInstall.Deny = []string{c.pattern}, []string{c.pattern}
		r := install(c.ecosystem, c.spec)
		allows := guard.Check(r, profileWith(allow), guard.Chain{}).Allowed
		denies := !guard.Check(r, profileWith(deny), guard.Chain{}).Allowed
		if allows != c.allows || denies != c.denies {
			t.Errorf("%s pattern %q on %q: allows %v, denies %v; want %v, %v", c.ecosystem, c.pattern, c.spec, allows, denies, c.allows, c.denies)
		}
	}
}

func TestCheck_ChecksTheRequestsOwnPatterns(t *testing.T) {
	t.Parallel()
	for want, deny := range map[wire.Code][]string{
		"":                      slices.Repeat([]string{"x"}, 1024),
		wire.CodeTooLarge:       slices.Repeat([]string{"x"}, 1025),
		wire.CodeInvalidRequest: {"six=1.0"},
	} {
		own := installs("python")
		own.PackageInstall.Deny = deny
		if v := guard.Check(under(own, install("", "six")), profileWith(installs("python")), guard.Chain{}); codeOf(v) != want {
			t.Errorf("%d entries like %q: refusal %v, want code %q", len(deny), deny[0], v.Refusal, want)
		}
	}
}

func TestCheck_NeverQuotesASpec(t *testing.T) {
	t.Parallel()
	chain, err := guard.NewChain(map[string][]string{"python": {"house"}}, map[string]guard.Rule{"house": func(s guard.Spec) bool {
		if s.Name == "secret-panic" {
			panic(s.Text)
		}
		return s.Name != "secret-rule"
	}})
	if err != nil {
		t.Fatal(err)
	}
	policy := installs("python")
	policy.PackageInstall.Allow, policy.PackageInstall.Deny = []string{"six", "secret-*"}, []string{"secret-deny"}
	for spec, rule := range map[string]string{
		"--secret": "baseline", "secret==x": "python rule", "secret-deny": "deny[0]", "secret": "allow",
		"secret-rule": `"house" refuses`, "secret-panic": `"house" panicked`,
	} {
		v := guard.Check(install("", "six", spec), profileWith(policy), chain)
		if v.Allowed {
			t.Fatalf("%q is allowed, want a refusal", spec)
		}
		if m := v.Refusal.Message; strings.Contains(m, "secret") || !strings.Contains(m, "packages[1]") || !strings.Contains(m, rule) {
			t.Errorf("%q: message %q, want the index and %q, and not the spec", spec, m, rule)
		}
	}
}

func TestNewChain_RefusesWhatItCannotApply(t *testing.T) {
	t.Parallel()
	registered := map[string]guard.Rule{"ok": func(guard.Spec) bool { return true }, "nil": nil}
	for _, names := range []map[string][]string{{"python": {"missing"}}, {"python": {"nil"}}, {"ruby": {"ok"}}} {
		if _, err := guard.NewChain(names, registered); err == nil {
			t.Errorf("NewChain(%v) succeeded, want an error", names)
		}
	}
}

func TestCheckPattern_RefusesWhatMatchesNothing(t *testing.T) {
	t.Parallel()
	for _, pattern := range strings.Fields(`* six Foo_* @types/* @acme* */left-pad *.example.com/* example.com example.com/a/*`) {
		if err := guard.CheckPattern(nil, pattern); err != nil {
			t.Errorf("CheckPattern(%q) = %v, want no error", pattern, err)
		}
	}
	for _, pattern := range []string{"", "a b", "a,b", "six==1", "q@1", "six[x]", "si?", "@types", "example.com/a/...", "example.com/a/", "\u212aeras"} {
		if err := guard.CheckPattern(nil, pattern); err == nil {
			t.Errorf("CheckPattern(%q) succeeded, want an error", pattern)
		}
	}
	if err := guard.CheckPattern([]string{"python"}, "@types/*"); err == nil {
		t.Error("CheckPattern of an npm scope for Python succeeded, want an error")
	}
}

func TestCheck_PassesOnTheReasonOfTheRuleThatRefuses(t *testing.T) {
	t.Parallel()
	chain, err := guard.NewChain(map[string][]string{"python": {"lenient", "house"}}, map[string]guard.Rule{
		"lenient": func(s guard.Spec) bool { return s.Refuse("second thoughts") || true },
		"house": func(s guard.Spec) bool {
			return s.Name != "silent" && s.Refuse(map[string]string{"told": "pin it", "long": strings.Repeat("x", 301)}[s.Name])
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	for spec, want := range map[string]string{
		"told": `"house" refuses it (pin it);`, "silent": `"house" refuses it;`, "long": "(" + strings.Repeat("x", 300) + ");",
	} {
		request := &wire.ExecutionRequest{Op: wire.OpInstall, Packages: []string{spec}}
		if got := guard.Check(request, profileWith(installs("python")), chain); got.Allowed || !strings.Contains(got.Refusal.Message, want) {
			t.Errorf("Check(%s) = %+v, want a refusal with %s", spec, got, want)
		}
	}
}
