package guard_test

import (
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var releaseCases = []struct{ ecosystem, name, entry, refused, permitted string }{
	{"python", "Bad_Pkg", "bad-pkg==1.2", "1.2 1.2.0 1.2.0.0 v1.2 01.2 0!1.2 1.2+cpu", "1.2.1 1.2.0.1 1.2rc1 1.2.post1 1.2.dev1 1.20 1!1.2"},
	{"python", "p", "p===1.2.3", "1.2.3", "1.2.4"},
	{"python", "p", "p==1.2.3.4", "1.2.3.4", "1.2.3 1.2.3.5"},
	{"python", "p", "p==1.2rc1", "1.2rc1 1.2.0RC1 1.2c1 1.2-rc.1", "1.2 1.2rc2"},
	{"python", "p", "p==1.2.post1", "1.2.post1 1.2-1", "1.2 1.2.post2"},
	{"python", "p", "p==2.1+cpu", "2.1+cpu 2.1.0+CPU", "2.1 2.1+cu118"},
	{"python", "p", "p >= 1.9, < 1.11", "1.9 1.10 1.10rc1 1.10.dev3 1.10.post1 1.10+x 1.11rc1 1.10.0.7", "1.8 1.9rc1 1.11 1.11+x 1.11.post1 1!1.10"},
	{"python", "p", "p<2", "0 0.0.1a1 0.dev1 1.99 2.0a1", "2 2.0.post1 1!0.1"},
	{"python", "p", "p>2", "2.0.1 2.0.0.1 2.post1 3a1 1!0.1 20240101", "2 2+x 1.9"},
	{"python", "p", "p<=2", "2 2+x 2rc1", "2.post1 2.0.0.1"},
	{"python", "p", "p==1.4.*", "1.4 1.4a1 1.4.dev0 1.4.9.1 1.4.post2", "1.5a1 1.5.dev0 1.3.9 1.40"},
	{"python", "p", "p~=1.4.2", "1.4.2 1.4.10", "1.4.1 1.5 1.5a1"},
	{"python", "p", "p~=1.4", "1.4 1.10", "1.3 2 2a1"},
	{"python", "p", "p!=1.4", "1.3 1.4.1 1.4rc1 1.4.post1 1!1", "1.4 1.4.0 1.4+x"},
	{"python", "p", "p>=1,!=1.4.*", "1.3 1.5", "0.9 1.4.2"},
	{"python", "p", "p>=1!2", "1!2 2!0", "3 1!1"},
	{"python", "acme-x", "acme-*==1.0", "1.0", "1.1"},
	{"node", "@acme/UI", "@acme/ui@1.2.3", "1.2.3 v1.2.3 1.2.3+build", "1.2.4 1.2.3-rc.1 1.2.30"},
	{"node", "p", "p@1.2.3-rc.1", "1.2.3-rc.1", "1.2.3 1.2.3-rc.10"},
	{"node", "p", "p@>=1.9.0 <1.11.0", "1.9.0 1.10.0 1.10.0-beta.1 1.11.0-rc.1", "1.8.9 1.9.0-rc.1 1.11.0"},
	{"node", "p", "p@<2.0.0", "0.0.0 0.0.0-0 0.0.0-canary.1 1.9.9", "2.0.0"},
	{"node", "p", "p@1.2.3 || 2.x", "1.2.3 2.0.0 2.9.0-a", "1.2.4 3.0.0 3.0.0-a"},
	{"node", "p", "p@1.0.0 - 1.2.0", "1.0.0 1.2.0", "1.2.1"},
	{"node", "p", "p@^0.2.3", "0.2.3 0.2.9", "0.3.0 0.3.0-a 0.2.2"},
	{"node", "p", "p@~1.2", "1.2.0 1.2.9", "1.3.0"},
	{"node", "p", "p@>1.2.3", "1.2.4-0 1.2.4-a 2.0.0", "1.2.3"},
	{"node", "p", "p@1.0.0-RC.1", "1.0.0-RC.1", "1.0.0"},
	{"node", "p", "p@*", "0.0.0-0 1.0.0 1.0.0-a", ""},
	{"go", "example.com/M", "example.com/m@v1.2.3", "v1.2.3", "v1.2.4 v1.2.4-0.20240101000000-abcdefabcdef"},
	{"go", "example.com/m", "example.com/m@v2.0.0+incompatible", "v2.0.0+incompatible v2.0.0", "v2.0.1+incompatible"},
	{"go", "example.com/m", "example.com/m@v1.2", "v1.2.0 v1.2.9", "v1.3.0"},
	{"go", "example.com/m", "example.com/m@<v0.17.0", "v0.9.0 v0.0.0-20240101000000-abcdefabcdef v0.17.0-rc.1", "v0.17.0"},
	{"go", "example.com/m", "example.com/m@>v1.2, <=v1.4.0", "v1.2.1 v1.2.1-0.20240101000000-abcdefabcdef v1.4.0", "v1.2.0 v1.4.1"},
	{"go", "example.com/m", "example.com/m@v0.0.0-20240101000000-abcdefabcdef", "v0.0.0-20240101000000-abcdefabcdef", "v0.0.0-20240102000000-abcdefabcdef"},
	{"go", "example.com/m/v2", "example.com/m@v2.1.0", "v2.1.0", "v2.1.1"},
	{"go", "example.com/m/other", "example.com/m@v1.2.3", "", "v1.2.3"},
	{"cargo", "Bad_crate", "bad-crate@1.2.3", "1.2.3 1.2.3+zlib.1", "1.2.4 1.3.0 1.2.3-rc.1"},
	{"cargo", "c", "c@>=1.9, <1.11", "1.9.0 1.10.0-alpha 1.10.5", "1.8.0 1.11.0"},
	{"cargo", "c", "c@^0.2", "0.2.0 0.2.9", "0.3.0"},
	{"cargo", "c", "c@>1.2.3,<2", "1.2.4-a 1.9.0", "1.2.3 2.0.0"},
	{"cargo", "c", "c@1.*", "1.0.0 1.9.0", "2.0.0"},
}

func TestReleaseRule_FollowsEachEcosystemsSpellingAndOrder(t *testing.T) {
	t.Parallel()
	for _, tc := range releaseCases {
		if err := guard.CheckDenyEntry([]string{tc.ecosystem}, tc.entry); err != nil {
			t.Errorf("CheckDenyEntry(%q) = %v", tc.entry, err)
			continue
		}
		policy := &wire.InstallPolicy{Deny: []string{"unrelated", tc.entry}}
		permits := guard.ReleaseRule(policy)
		for version := range strings.FieldsSeq(tc.refused) {
			if err := permits(tc.ecosystem, tc.name, version); err == nil || err.Error() != "its version matches package_install.deny[1]" {
				t.Errorf("under %q, %s: error = %v, want a match", tc.entry, version, err)
			}
		}
		for version := range strings.FieldsSeq(tc.permitted) {
			if err := permits(tc.ecosystem, tc.name, version); err != nil {
				t.Errorf("under %q, %s: error = %v, want none", tc.entry, version, err)
			}
		}
		if err := guard.NameRule(policy)(tc.ecosystem, tc.name); err != nil {
			t.Errorf("under %q, the name: error = %v, want none", tc.entry, err)
		}
	}
}

func TestReleaseRule_RefusesAVersionThatCannotBeReadOnlyWhereItMatters(t *testing.T) {
	t.Parallel()
	permits := guard.ReleaseRule(&wire.InstallPolicy{Deny: []string{"p==9.9.9", "p@9.9.9", "example.com/p@v9.9.9", "never"}})
	for ecosystem, name := range map[string]string{"python": "p", "node": "p", "cargo": "p", "go": "example.com/p"} {
		for _, version := range []string{"", "latest", "1.*", "1.0.0 ", "1.0.0-", "1.0.0/..", "∞", strings.Repeat("9", 40), strings.Repeat("1.", 4000) + "1"} {
			if err := permits(ecosystem, name, version); err == nil || !strings.Contains(err.Error(), "cannot be read") {
				t.Errorf("%s %.20q: error = %v, want that it cannot be read", ecosystem, version, err)
			}
			if err := permits(ecosystem, name+"2", version); err != nil {
				t.Errorf("%s %.20q of another package: error = %v, want none", ecosystem, version, err)
			}
		}
	}
	if permits("python", "never", "1.0") == nil {
		t.Error("a release of a denied name is permitted")
	}
}

func TestCheckDenyEntry_SaysHowToWriteABadOne(t *testing.T) {
	t.Parallel()
	for ecosystem, entries := range map[string][]string{
		"python": {"p@1.2.3", "p=1.2", "p==", "p==latest", "p>=1.*", "p>2,<1", "p[x]==1", "p==1;os_name=='nt'", "==1", "p>=1 <2", "p~=1"},
		"node":   {"p==1.2.3", "p@", "p@latest", "p@>=1,<2", "p@1 ||", "p@>2 <1", "p@npm:q@1", "p@1.2.3 1.2.4", "p@1.2.3.4"},
		"go":     {"example.com/m@1.2.3", "example.com/m@latest", "example.com/m@abcdef012345", "m@v1.2.3", "example.com/m@=>v1.0.0", "example.com/m@v1.0.0,v1.0.1"},
		"cargo":  {"c@1.2", "c@v1.2.3", "c@1||2", "c==1.2.3", "c@>2,<1"},
	} {
		for _, entry := range entries {
			if err := guard.CheckDenyEntry([]string{ecosystem}, entry); err == nil || !strings.Contains(err.Error(), "; write ") {
				t.Errorf("CheckDenyEntry(%s, %q) = %v, want an error with advice", ecosystem, entry, err)
			}
		}
	}
}

func FuzzReleaseRule(f *testing.F) {
	for _, tc := range releaseCases {
		version, _, _ := strings.Cut(tc.refused, " ")
		f.Add(tc.entry, tc.name, version)
	}
	f.Fuzz(func(t *testing.T, entry, name, version string) {
		policy := &wire.InstallPolicy{Deny: []string{entry}}
		byRelease, byName := guard.ReleaseRule(policy), guard.NameRule(policy)
		for _, ecosystem := range guard.Ecosystems() {
			refused := byRelease(ecosystem, name, version) != nil
			if !refused && byName(ecosystem, name) != nil {
				t.Errorf("%s: a release of a denied name is permitted", ecosystem)
			}
			if refused && byRelease(ecosystem, name, "") == nil {
				t.Errorf("%s: a release is permitted once its version is unknown", ecosystem)
			}
		}
	})
}

func TestCheck_RefusesASpecThatWouldGetADeniedRelease(t *testing.T) {
	t.Parallel()
	denying := func() wire.Policy {
		p := installs("python", "node", "go", "cargo")
		p.PackageInstall.Deny = []string{"p==1.2.3", "p==2.1+cpu", "@s/p@1.2.3", "example.com/m@v1.2.3", "c@1.2.3"}
		return p
	}
	brokered := func(p wire.Policy) *wire.Profile {
		profile := profileWith(p)
		profile.Capabilities.Brokered = true
		return profile
	}
	for _, tc := range []struct{ ecosystem, pinsDenied, open, fine string }{
		{"python", "p==1.2.3 P[x]==1.2.3.0 p(===1.2.3) p>=1,==1.2.3+cpu", "p p>=1 p==1.2.* p!=1.0 p==2.1", "p==1.2.4 p==2.1+gpu q q==1.2.3"},
		{"node", "@s/p@1.2.3 @s/p@=v1.2.3", "@s/p @s/p@latest @s/p@^1.2.3 @s/p@1.2 @s/p@1.2.3||1.2.4", "@s/p@1.2.4 @s/q"},
		{"go", "example.com/m@v1.2.3 example.com/m/cmd/x@v1.2.3", "example.com/m@latest example.com/m/x@v1.2 example.com/m@abcdef0", "example.com/m@v1.2.4 example.com/mm@latest"},
		{"cargo", "c@1.2.3 C@=1.2.3", "c c@^1.2.3 c@=1.2", "c@1.2.4 d"},
	} {
		check := func(specs string, withBroker, without string) {
			for spec := range strings.FieldsSeq(specs) {
				r := install(tc.ecosystem, spec)
				for _, c := range []struct {
					where, want string
					verdict     guard.Verdict
				}{
					{"behind a broker", withBroker, guard.Check(r, brokered(denying()), guard.Chain{})},
					{"with no broker", without, guard.Check(r, profileWith(denying()), guard.Chain{})},
					{"under its own policy", without, guard.Check(under(denying(), install(tc.ecosystem, spec)), brokered(installs(tc.ecosystem)), guard.Chain{})},
				} {
					if v := c.verdict; v.Allowed != (c.want == "") || !v.Allowed && !strings.Contains(v.Refusal.Message, c.want) {
						t.Errorf("%s %s: refusal = %v, want %q", spec, c.where, v.Refusal, c.want)
					}
				}
			}
		}
		check(tc.pinsDenied, "its version matches", "its version matches")
		check(tc.open, "", "must pin one version")
		check(tc.fine, "", "")
	}
}
