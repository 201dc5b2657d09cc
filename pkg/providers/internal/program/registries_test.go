package program_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestUseBroker_PointsEachToolAtTheRegistries(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		declared     map[string][]string
		found        map[string][]providers.Registry
		own          map[string]string
		want         []string
		unset, cargo string
	}{
		"declared": {
			declared: map[string][]string{"python": {"a", "b", "c"}, "node": {"n/", "m"}, "go": {"g", "h"}, "cargo": {"https://c.test", "d"}},
			own:      map[string]string{"pnpm_config_registry": "mine"},
			want: []string{
				"PIP_INDEX_URL=a", "PIP_EXTRA_INDEX_URL=b c", "UV_DEFAULT_INDEX=a", "UV_INDEX=b c", "GOPROXY=g,h",
				"npm_config_registry=n/", "YARN_NPM_REGISTRY_SERVER=n", "pnpm_config_registry=mine",
			},
			cargo: "source.crates-io.replace-with=\"sandyard\"\nsource.sandyard.registry=\"sparse+https://c.test/\"\n",
		},
		"found": {
			found: map[string][]providers.Registry{"python": {{URL: "a"}, {URL: "b"}}, "node": {{URL: "s", Scope: "@s"}, {URL: "n"}}, "go": {{URL: "g"}}},
			want:  []string{"UV_DEFAULT_INDEX=a", "UV_INDEX=b", "YARN_REGISTRY=n", "pnpm_config_registry=n"},
			unset: "PIP_INDEX_URL PIP_EXTRA_INDEX_URL GOPROXY",
		},
		"public": {
			declared: map[string][]string{"cargo": {"https://index.crates.io"}},
			found:    map[string][]providers.Registry{"python": {{URL: "https://pypi.org/simple"}}},
			unset:    "UV_DEFAULT_INDEX UV_INDEX npm_config_registry",
		},
	} {
		site := program.Site{Home: "/h", Env: c.own}
		site.Registries = c.declared
		guest := site.UseBroker(&providers.Egress{Open: true, Registries: c.found}, program.Guest{})
		if guest.CargoSettings != c.cargo || guest.CargoFile != "/h/.cargo/config.toml" {
			t.Errorf("%s: cargo gets %q in %s, want %q in the home", name, guest.CargoSettings, guest.CargoFile, c.cargo)
		}
		p, err := site.For(&wire.ExecutionRequest{Op: wire.OpRun, Command: "true"})
		if err != nil {
			t.Fatal(err)
		}
		for _, want := range c.want {
			if !slices.Contains(p.Env, want) {
				t.Errorf("%s: env = %q, want %s in it", name, p.Env, want)
			}
		}
		for _, entry := range p.Env {
			if variable, _, _ := strings.Cut(entry, "="); slices.Contains(strings.Fields(c.unset), variable) {
				t.Errorf("%s: env has %s, want it left to the tool", name, entry)
			}
		}
	}
}

func TestUseBroker_MakesARefusalFinalForGoOnlyUnderPackageRules(t *testing.T) {
	t.Parallel()
	for filtered, want := range map[bool]string{true: "a,b,direct", false: "a,b|direct"} {
		site := program.Site{Env: map[string]string{"GOPROXY": "a,b|direct"}}
		site.UseBroker(&providers.Egress{Open: true, Filtered: filtered}, program.Guest{})
		if got := site.Env["GOPROXY"]; got != want {
			t.Errorf("with rules %t: GOPROXY = %q, want %q", filtered, got, want)
		}
	}
}
