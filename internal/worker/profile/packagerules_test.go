package profile

import (
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestPackageRules_HoldOnEveryRegistryThatTheProfileKnows(t *testing.T) {
	t.Parallel()
	p := &config.Profile{Env: map[string]string{
		"PIP_EXTRA_INDEX_URL": "https://extra.test/simple https://second.test/simple/", "UV_INDEX": "own=https://uv.test/simple", "OTHER": "https://db.test",
	}}
	p.Backend.Registries = map[string]config.URLs{"python": {"https://first.test/simple", "https://second.test/simple"}}
	p.Policy.Strict, p.Policy.Permissions.PackageInstall = true, &wire.InstallPolicy{Deny: []string{"banned"}}
	sources, _ := registries{p, []string{"cargo", "go", "python"}}.sources(map[string][]providers.Registry{
		"go":    {{URL: "https://go.test"}},
		"cargo": {{URL: "sparse+https://sparse.test/"}, {URL: "https://git.test/index"}},
	})
	c := egress.Config{Withheld: map[string]string{}}
	for _, host := range []string{"extra.test:443", "git.test", "db.test"} {
		c.Allow = append(c.Allow, egress.Allowed{Host: host, Rule: host})
	}
	applyPackageRules(&c, p, sources, t.TempDir())

	if got, want := c.Filter.Hosts(), []string{"extra.test", "first.test", "go.test", "second.test", "sparse.test", "uv.test"}; !slices.Equal(got, want) {
		t.Errorf("filtered hosts = %q, want %q", got, want)
	}
	if len(c.Withheld) != 1 || c.Withheld["git.test"] == "" {
		t.Errorf("withheld hosts = %q, want that of the git index", c.Withheld)
	}
	if got := unfilteredHosts(c); !slices.Equal(got, []string{"db.test"}) {
		t.Errorf("unfiltered hosts = %q, want db.test", got)
	}
}
