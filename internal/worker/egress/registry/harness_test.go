package registry_test

import (
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/egress/registry"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	day        = 24 * time.Hour
	simpleJSON = "application/vnd.pypi.simple.v1+json"
)

var (
	old      = testregistry.Release{Name: "demo", Version: "1.0.0", Age: 30 * day}
	young    = testregistry.Release{Name: "demo", Version: "2.0.0", Age: time.Hour}
	fresh    = testregistry.Release{Name: "fresh", Version: "1.0.0", Age: time.Hour}
	banned   = testregistry.Release{Name: "banned", Version: "1.0.0", Age: 30 * day}
	carrier  = testregistry.Release{Name: "carrier", Version: "1.0.0", Age: 30 * day, Requires: []string{"banned"}}
	releases = []testregistry.Release{old, young, fresh, banned, carrier}

	namesOnly = denying("banned", "@banned/*")
	weekOld   = registry.Rules{Policy: namesOnly.Policy, MinAge: 7 * day, Strict: true}
)

func denying(entries ...string) registry.Rules {
	return registry.Rules{Policy: wire.InstallPolicy{Deny: entries}}
}

func at(t *testing.T, ecosystem, index string, downloadHosts ...string) registry.Registry {
	t.Helper()
	u, err := url.Parse(strings.TrimPrefix(index, "sparse+"))
	if err != nil {
		t.Fatal(err)
	}
	return registry.Registry{Ecosystem: ecosystem, URL: u, DownloadHosts: downloadHosts}
}

// A client is one scope's view of a filter.
type client struct {
	http.RoundTripper
	t *testing.T

	mu      sync.Mutex
	reports []egress.Package
}

func newClient(t *testing.T, ca *testregistry.CA, rules registry.Rules, registries ...registry.Registry) *client {
	return wrap(t, ca, registry.NewFilter(rules, registries, t.TempDir()))
}

func wrap(t *testing.T, ca *testregistry.CA, filter egress.Filter) *client {
	c := &client{t: t}
	c.RoundTripper = filter.Wrap(ca.Transport(t), func(p egress.Package) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.reports = append(c.reports, p)
	})
	return c
}

func (c *client) reported() []egress.Package {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.reports)
}

func (c *client) denials() []egress.Package {
	return slices.DeleteFunc(c.reported(), func(p egress.Package) bool { return p.Denied == "" })
}

type answer struct {
	t      *testing.T
	url    string
	status int
	header http.Header
	body   string
}

// get takes headers as name, value, name, value.
func (c *client) get(url string, headers ...string) answer {
	c.t.Helper()
	return c.do(http.MethodGet, url, headers...)
}

func (c *client) do(method, url string, headers ...string) answer {
	c.t.Helper()
	req, err := http.NewRequestWithContext(c.t.Context(), method, url, nil)
	if err != nil {
		c.t.Fatal(err)
	}
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := c.RoundTrip(req)
	if err != nil {
		c.t.Fatalf("%s %s: %v", method, url, err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		c.t.Fatalf("read %s: %v", url, err)
	}
	return answer{c.t, url, resp.StatusCode, resp.Header, string(body)}
}

func (a answer) is(status int, parts ...string) answer {
	a.t.Helper()
	if a.status != status || slices.ContainsFunc(parts, func(p string) bool { return !strings.Contains(a.body, p) }) {
		a.t.Errorf("%s = %d %.400q, want %d with %q", a.url, a.status, a.body, status, parts)
	}
	return a
}

func (a answer) lacks(part string) answer {
	a.t.Helper()
	if strings.Contains(a.body, part) {
		a.t.Errorf("%s = %.400q, want no %q", a.url, a.body, part)
	}
	return a
}

// pages serves fixed answers by path. "-> URL" is a redirect.
type pages map[string]string

func (p pages) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	page, ok := p[r.URL.Path]
	if location, redirects := strings.CutPrefix(page, "-> "); redirects {
		http.Redirect(w, r, location, http.StatusFound)
		return
	}
	switch {
	case !ok:
		w.WriteHeader(http.StatusNotFound)
	case strings.HasPrefix(page, "{"):
		w.Header().Set("Content-Type", "application/json")
	case strings.HasPrefix(page, "<"):
		w.Header().Set("Content-Type", "text/html")
	}
	_, _ = io.WriteString(w, page)
}
