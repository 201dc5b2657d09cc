package egress_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress/registry"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// underRules has a Python index on api.test whose files are on other.test. proxy.test is allowed too.
func underRules(t *testing.T) *rig {
	mock, root := serveTLS(t, func(w http.ResponseWriter, r *http.Request) {
		name, isIndex := strings.CutPrefix(strings.TrimSuffix(r.URL.Path, "/"), "/simple/")
		switch {
		case name == "broken":
			w.WriteHeader(http.StatusBadGateway)
		case isIndex:
			w.Header().Set("Content-Type", "text/html")
			for version, year := range map[int]int{1: 2001, 2: 2901} {
				fmt.Fprintf(w, `<a href="https://other.test/%s-%d.zip" data-upload-time="%d-01-01T00:00:00Z">`, name, version, year)
			}
		}
	})
	cfg := allow("api.test", "other.test", "proxy.test")
	cfg.Secret, cfg.ExtraRoots = fleetSecret, root
	rules := registry.Rules{Policy: wire.InstallPolicy{Deny: []string{"banned"}}, MinAge: time.Hour}
	cfg.Filter = registry.NewFilter(rules, []registry.Registry{{Ecosystem: "python", URL: must(url.Parse("https://api.test/simple"))}}, t.TempDir())
	return newRig(t, cfg, mock)
}

func TestPackageRules_GiveEachJobItsNotices(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ urls, want []string }{
		"a file on a linked host": {[]string{"other.test/banned-1.zip"}, []string{"egress_denied: deny[0]"}},
		"an older release":        {[]string{"api.test/simple/demo/", "other.test/demo-1.zip", "api.test/simple/demo/", "proxy.test/"}, nil},
		"a pin that is hidden":    {[]string{"api.test/simple/demo/"}, []string{"releases_withheld: demo from the installer: 2 (it was published at 2901"}},
		"a failing index":         {[]string{"api.test/simple/broken/"}, []string{"egress_failed: broken: the registry answered 502"}},
		"an index that is not listed": {
			[]string{"api.test/simple/banned/", "proxy.test/simple/banned/"}, []string{"egress_denied: deny[0]", "host_unfiltered: reached proxy.test,"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := underRules(t)
			end, client := r.BeginJob(), r.client()
			for _, u := range c.urls {
				must(client.RoundTrip(must(http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+u, nil)))).Body.Close()
			}
			got := end()
			if len(got) != len(c.want) {
				t.Fatalf("notices = %q, want %q", got, c.want)
			}
			for i, want := range c.want {
				if code, text, _ := strings.Cut(want, ": "); string(got[i].Code) != code || !strings.Contains(got[i].Message, text) {
					t.Errorf("notice = %q, want %q", got[i], want)
				}
			}
		})
	}
}
