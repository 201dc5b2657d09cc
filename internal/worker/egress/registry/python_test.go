package registry_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
)

func TestPython_FindsDatesAndAnswersInEitherForm(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]testregistry.PythonOptions{
		"JSON":       {},
		"attributes": {HTMLOnly: true, HTMLDates: true},
		"legacy API": {HTMLOnly: true, LegacyAPI: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ca := testregistry.NewCA(t)
			s := ca.PythonWith(t, options, releases...)
			c := newClient(t, ca, weekOld, at(t, "python", s.Index))
			for accept, want := range map[string]string{
				"*/*":                                     "text/html",
				simpleJSON + "; q=0.5, text/html":         "text/html",
				simpleJSON + ", text/html; q=0.01":        simpleJSON,
				"application/vnd.pypi.simple.latest+json": simpleJSON,
			} {
				got := c.get(s.Index+"Demo/", "Accept", accept).
					is(http.StatusOK, s.URL+old.WheelPath(), "sha256", "core-metadata").lacks("2.0.0").header.Get("Content-Type")
				if got != want {
					t.Errorf("Accept %s: Content-Type = %s, want %s", accept, got, want)
				}
			}
			c.get(s.URL+old.WheelPath()+".metadata").is(http.StatusOK, "Name: demo")
			c.get(s.URL+young.WheelPath()+".metadata").is(http.StatusForbidden, "min_age")
		})
	}
}

func TestPython_UndatedReleasesPassUnlessStrict(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := ca.PythonWith(t, testregistry.PythonOptions{NoDates: true}, releases...)
	lax := weekOld
	lax.Strict = false
	for _, url := range []string{s.Index + "demo/", s.URL + young.WheelPath()} {
		newClient(t, ca, weekOld, at(t, "python", s.Index)).get(url).is(http.StatusForbidden, "the registry gives no dates")
		newClient(t, ca, lax, at(t, "python", s.Index)).get(url).is(http.StatusOK)
	}
}

func TestPython_FailingLegacyAPIIsNotALackOfDates(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/pypi/") {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		pages{"/simple/demo/": `<a href="demo-1.0.zip"></a>`}.ServeHTTP(w, r)
	}))
	lax := weekOld
	lax.Strict = false
	newClient(t, ca, lax, at(t, "python", s.URL+"/simple")).get(s.URL + "/simple/demo/").is(http.StatusServiceUnavailable)
}

func TestPython_KeepsWhatAMirrorsLinksSay(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := ca.Serve(t, pages{
		"/repo/simple/a-2/": `<a href="../../f/A.2-1.0%2Bcpu.tar.gz?t=1&amp;u=2#md5=ab" data-requires-python="&gt;=3" data-yanked></a>`,
		"/repo/simple/b/":   `<a href="/f/b-1.0-1.zip"></a>`,

		"/repo/f/A.2-1.0+cpu.tar.gz": "a",
		"/f/b-1.0-1.zip":             "b",
	})
	c := newClient(t, ca, namesOnly, at(t, "python", s.URL+"/repo/simple"))
	c.get(s.URL+"/repo/f/A.2-1.0%2Bcpu.tar.gz?t=1&u=2").is(http.StatusOK, "a")
	c.get(s.URL+"/f/b-1.0-1.zip").is(http.StatusOK, "b")
	c.get(s.URL+"/repo/simple/a-2/").is(http.StatusOK, "?t=1&amp;u=2#md5=ab", `data-requires-python="&gt;=3"`, "data-yanked")
	c.get(s.URL+"/repo/simple/a-2/", "Accept", simpleJSON).is(http.StatusOK, `"md5":"ab"`, `"yanked":true`)
}

func TestPython_FilesMayLieBesideThePages(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	const wheel = "/whl/demo-1.0-py3-none-any.whl"
	s := ca.Serve(t, pages{"/whl/demo/": `<a href="` + wheel + `">`, wheel: "wheel", wheel + ".metadata": "about"})
	c := newClient(t, ca, namesOnly, at(t, "python", s.URL+"/whl"))
	c.get(s.URL+wheel).is(http.StatusOK, "wheel")
	c.get(s.URL+wheel+".metadata").is(http.StatusOK, "about")
	c.get(s.URL+"/whl/banned-1.0-py3-none-any.whl").is(http.StatusForbidden, "deny[0]")
}

func TestPython_RootKeepsItsEscapes(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	const project = "/projects/group%2Fone/pypi"
	site := pages{project + "/simple/demo/": `<a href="../../files/demo-1.0.zip">`, project + "/files/demo-1.0.zip": "archive"}
	s := ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = r.URL.EscapedPath()
		site.ServeHTTP(w, r)
	}))
	c := newClient(t, ca, namesOnly, at(t, "python", s.URL+project+"/simple"))
	c.get(s.URL+project+"/simple/demo/").is(http.StatusOK, project+"/files/demo-1.0.zip")
	c.get(s.URL+project+"/files/demo-1.0.zip").is(http.StatusOK, "archive")
	c.get(s.URL + project + "/files%2Fdemo-1.0.zip").is(http.StatusForbidden)
}
