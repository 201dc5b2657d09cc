package registry_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
)

// crateLine gives a crate the checksum of 64 times its major version. An age of zero leaves out the date.
func crateLine(name, version string, age time.Duration) string {
	line := fmt.Sprintf(`{"name":%q,"vers":%q,"cksum":%q`, name, version, strings.Repeat(version[:1], 64))
	if age != 0 {
		line += fmt.Sprintf(`,"pubtime":%q`, ago(age))
	}
	return line + "}\n"
}

func TestCargo_RulesHoldUnderEveryTemplate(t *testing.T) {
	t.Parallel()
	for template, file := range map[string]string{
		"/c": "/c/DeMo/#.0.0+b/download",
		"/{prefix}/{crate}/{crate}-{version}.crate": "/De/Mo/DeMo/DeMo-#.0.0+b.crate",
		"/{lowerprefix}/get?c={crate}&v={version}":  "/de/mo/get?c=DeMo&v=#.0.0+b",
		"/{crate}/{sha256-checksum}":                "/DeMo/" + strings.Repeat("#", 64),
		"/blob/{sha256-checksum}":                   "/blob/" + strings.Repeat("#", 64),
	} {
		t.Run(template, func(t *testing.T) {
			t.Parallel()
			ca := testregistry.NewCA(t)
			files := ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "crate") }))
			good := crateLine("DeMo", "1.0.0+b", 30*day)
			s := ca.Serve(t, pages{
				"/i/config.json": `{"dl": "` + files.URL + template + `"}`,
				"/i/de/mo/demo": good + crateLine("DeMo", "2.0.0+b", time.Hour) + crateLine("DeMo", "3.0.0+b", 0) +
					crateLine("DeMo", "4.0.0+b", 30*day) + crateLine("other", "5.0.0+b", 30*day) + "not JSON\n",
			})
			rules := weekOld
			rules.Policy = denying("demo@4.0.0").Policy
			c := newClient(t, ca, rules, at(t, "cargo", s.URL+"/i", files.Host))
			url := func(major string) string { return files.URL + strings.ReplaceAll(file, "#", major) }

			if strings.HasPrefix(template, "/blob") { // only the index can say whose it is
				c.get(url("1")).is(http.StatusForbidden)
				c.get(s.URL + "/i/de/mo/demo")
			}
			c.get(url("2")).is(http.StatusForbidden, "demo 2.0.0+b", "min_age")
			c.get(url("3")).is(http.StatusForbidden, "gives no dates")
			c.get(url("4")).is(http.StatusForbidden, "deny[0]")
			c.get(url("5")).is(http.StatusForbidden)
			c.get(url("1")).is(http.StatusOK, "crate")
			c.get(s.URL+"/i/config.json").is(http.StatusOK, template)
			if got := c.get(s.URL + "/i/de/mo/demo").is(http.StatusOK).body; got != good {
				t.Errorf("index = %q, want %q", got, good)
			}
		})
	}
}

func TestCargo_IndexPaths(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	site := pages{"/1/a": crateLine("a", "1.0.0", 0), "/2/ab": crateLine("ab", "1.0.0", 0), "/3/a/abc": crateLine("abc", "1.0.0", 0)}
	s := ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/config.json" {
			fmt.Fprintf(w, `{"dl": "https://%s/c"}`, r.Host)
			return
		}
		site.ServeHTTP(w, r)
	}))
	c := newClient(t, ca, denying("ban-ned"), at(t, "cargo", s.URL))
	for path, line := range site {
		c.get(s.URL+path).is(http.StatusOK, line)
		newClient(t, ca, weekOld, at(t, "cargo", s.URL)).get(s.URL+path).is(http.StatusForbidden, "gives no dates")
	}
	c.get(s.URL + "/no/ne/none").is(http.StatusNotFound)
	c.get(s.URL+"/ba/n_/ban_ned").is(http.StatusForbidden, "deny[0]")
	c.get(s.URL+"/c/Ban_ned/1.0.0/download").is(http.StatusForbidden, "deny[0]")
	c.get(s.URL + "/ba/n_/abc").is(http.StatusForbidden)
	c.get(s.URL + "/api/v1/crates/abc").is(http.StatusForbidden)
}

func TestCargo_UnusableSettingsAreNamed(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	for config, want := range map[string]string{
		`{}`: "fixed host", `{"dl": "https://{crate}.a.test/"}`: "fixed host", strings.Repeat(" ", 64<<10+1): "larger than 65536 bytes",
	} {
		s := ca.Serve(t, pages{"/config.json": config})
		newClient(t, ca, namesOnly, at(t, "cargo", s.URL)).get(s.URL+"/1/a").is(http.StatusBadGateway, want)
	}
}
