package registry_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/internal/worker/egress/registry"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func ago(age time.Duration) string { return time.Now().Add(-age).UTC().Format(time.RFC3339) }

func goInfo(version string, age time.Duration) string {
	return fmt.Sprintf(`{"Version": %q, "Time": %q}`, version, ago(age))
}

// withModule adds a module's versions, by their ages, beneath a path that is already escaped.
func (p pages) withModule(path string, ages map[string]time.Duration) pages {
	for version, age := range ages {
		p[path+"/@v/list"] += version + "\r\n"
		file := path + "/@v/" + version
		p[file+".info"], p[file+".mod"], p[file+".zip"] = goInfo(version, age), "module", "zip of "+version
	}
	return p
}

func goClient(t *testing.T, rules registry.Rules, site pages) (*client, *testregistry.Server) {
	ca := testregistry.NewCA(t)
	s := ca.Serve(t, site)
	return newClient(t, ca, rules, at(t, "go", s.URL)), s
}

func TestGo_MinAgeHoldsOnEveryRequest(t *testing.T) {
	t.Parallel()
	const path, pseudo = "/a.test/!demo", "v1.1.1-0.20010101000000-abcdefabcdef"
	c, s := goClient(t, weekOld, pages{
		path + "/@latest":                goInfo("v1.1.0", time.Hour),
		path + "/@v/main.info":           goInfo("v1.1.0", time.Hour),
		path + "/@v/stable.info":         goInfo("v1.0.0", 30*day),
		path + "/@v/v0.9.0.info":         `{"Version": "v0.9.0"}`,
		path + "/@v/v1.2.0.info":         goInfo("v1.0.0", 30*day),
		path + "/@v/" + pseudo + ".info": `{"Version": "` + pseudo + `"}`,
		path + "/@v/" + pseudo + ".zip":  "zip",
	}.withModule(path, map[string]time.Duration{"v1.0.0": 30 * day, "v1.0.1-rc.1": 20 * day, "v1.1.0": time.Hour}))
	module := s.URL + path
	for _, file := range []string{"v1.1.0.zip", "v1.1.0.mod", "v1.1.0.info", "main.info"} {
		c.get(module+"/@v/"+file).is(http.StatusForbidden, "a.test/Demo", "v1.1.0", "min_age")
	}
	c.get(module+"/@v/list").is(http.StatusOK, "v1.0.0\nv1.0.1-rc.1\n").lacks("v1.1.0")
	c.get(module+"/@latest").is(http.StatusOK, `"v1.0.0"`)
	c.get(module+"/@v/stable.info").is(http.StatusOK, `"v1.0.0"`)
	c.get(s.URL+"/a.test/%21demo/@v/v1.0.0.zip").is(http.StatusOK, "zip of v1.0.0")
	c.get(module + "/@v/" + pseudo + ".zip").is(http.StatusOK)
	c.get(module+"/@v/v0.9.0.zip").is(http.StatusForbidden, "gives no dates")
	c.get(module+"/@v/v1.2.0.zip").is(http.StatusBadGateway, "in place of v1.2.0")
	c.get(module + "/@v/v1.3.0.zip").is(http.StatusNotFound)
}

func TestGo_RefusesWhatItCannotAttribute(t *testing.T) {
	t.Parallel()
	c, s := goClient(t, denying("a.test/banned"), pages{})
	for _, path := range []string{
		"/a.test/banned/@v/list", "/a.test/!banned/v2/@v/v2.0.0.zip", "/a.test/banned/@v/v1.0.0.mod", "/a.test/banned/@latest",
		"/a.test/Demo/@v/list", "/a.test/demo/@v/main.zip", "/a.test/demo/@v/v1.zip", "/a.test/demo/@v/v1.0.0.zip?m=banned",
		"/sumdb/a.test/banned/@v/v1.0.0.zip", "/lookup/a.test/banned/@v/v1.0.0.zip", "/sumdb/sum.test/../../a.test/banned/@v/v1.0.0.zip",
	} {
		if got := c.get(s.URL + path).is(http.StatusForbidden).header.Get("Content-Type"); strings.HasPrefix(path, "/a.test/banned") && !strings.HasPrefix(got, "text/plain") {
			t.Errorf("%s is refused as %s, which go does not print", path, got)
		}
	}
	if got := s.Requests().URIs(); len(got) != 0 {
		t.Errorf("the proxy saw %q, want nothing", got)
	}
}

func TestGo_DeniedVersionKeepsItsPlaceInTheGraph(t *testing.T) {
	t.Parallel()
	site := pages{"/a.test/demo/@latest": goInfo("v1.2.0", day)}.withModule("/a.test/demo", map[string]time.Duration{"v1.0.0": day, "v1.2.0": day})
	c, s := goClient(t, denying("a.test/demo@>=v1.2.0"), site)
	module := s.URL + "/a.test/demo"
	c.get(module+"/@v/list").is(http.StatusOK, "v1.0.0").lacks("v1.2.0")
	c.get(module+"/@latest").is(http.StatusOK, "v1.0.0")
	c.get(module+"/@v/v1.2.0.info").is(http.StatusForbidden, "deny[0]")
	c.get(module+"/@v/v1.2.0.zip").is(http.StatusForbidden, "deny[0]")
	c.get(module+"/@v/v1.3.0.info").is(http.StatusForbidden, "deny[0]") // the proxy's 404 would send go elsewhere
	c.get(module + "/@v/v1.2.0.mod").is(http.StatusOK)
}

func TestGo_ProbesOfPrefixesAreNoNews(t *testing.T) {
	t.Parallel()
	rules := registry.Rules{Policy: wire.InstallPolicy{Allow: []string{"a.test/team/tool"}}}
	c, s := goClient(t, rules, pages{}.withModule("/a.test/team/tool", map[string]time.Duration{"v1.0.0": day}))
	for path, want := range map[string]int{"a.test": 403, "a.test/team": 403, "a.test/team/tool": 200, "a.test/team/tool/cmd": 404} {
		c.get(s.URL + "/" + path + "/@v/list").is(want)
	}
	if got := c.reported(); len(got) != 0 {
		t.Errorf("reports = %+v, want none", got)
	}
	c.get(s.URL + "/a.test/team/@v/v1.0.0.zip").is(http.StatusForbidden)
	c.get(s.URL + "/a.test/other/@v/list").is(http.StatusForbidden)
	if got := c.denials(); len(got) != 2 {
		t.Errorf("denials = %+v, want the download and the other module", got)
	}
}

func TestGo_ChecksumDatabasePasses(t *testing.T) {
	t.Parallel()
	site := pages{}
	for _, path := range []string{"supported", "latest", "lookup/a.test/!demo@v1.0.0+incompatible", "tile/8/0/x001/234", "tile/8/1/005.p/17"} {
		site["/"+path], site["/sumdb/sum.test/"+path] = "signed", "signed"
	}
	c, s := goClient(t, weekOld, site)
	for path := range site {
		c.get(s.URL+path).is(http.StatusOK, "signed")
	}
}

func TestGo_LongListIsDatedFromTheTop(t *testing.T) {
	t.Parallel()
	ages := map[string]time.Duration{"v1.0.0": time.Hour}
	for minor := 1; minor <= 200; minor++ {
		ages[fmt.Sprintf("v1.%d.0", minor)] = map[bool]time.Duration{true: time.Hour, false: 30 * day}[minor > 180]
	}
	c, s := goClient(t, weekOld, pages{}.withModule("/a.test/demo", ages))
	c.get(s.URL+"/a.test/demo/@v/list").is(http.StatusOK, "v1.1.0\n", "v1.180.0\n").lacks("v1.181.0").lacks("v1.200.0")
	if got := len(s.Requests().Requests); got != 33 {
		t.Errorf("the proxy saw %d requests, want the list and 32 dates", got)
	}
	c.get(s.URL+"/a.test/demo/@v/v1.0.0.zip").is(http.StatusForbidden, "min_age")
}
