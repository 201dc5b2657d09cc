package registry_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
)

func TestNPM_MovesLatestToTheNewestStableRelease(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := ca.NPM(t,
		testregistry.Release{Name: "@a/b", Version: "1.10.0", Age: 30 * day},
		testregistry.Release{Name: "@a/b", Version: "1.9.0", Age: 20 * day},
		testregistry.Release{Name: "@a/b", Version: "2.0.0-rc.1", Age: 10 * day},
		testregistry.Release{Name: "@a/b", Version: "2.0.1", Undated: true},
		testregistry.Release{Name: "@a/b", Version: "2.0.2", Age: time.Hour},
	)
	c := newClient(t, ca, weekOld, at(t, "node", s.Index))
	for _, name := range []string{"@a%2fb", "@a/b", "%40a%2Fb"} {
		c.get(s.Index+name, "Accept", "application/vnd.npm.install-v1+json").
			is(http.StatusOK, `"dist-tags":{"latest":"1.10.0"}`, "2.0.0-rc.1").lacks("2.0.1").lacks("2.0.2")
	}
	c.get(s.Index + "@a/b/-/b-1.9.0.tgz").is(http.StatusOK)
	c.get(s.Index+"@a/b/-/@a/b-2.0.2.tgz").is(http.StatusForbidden, "min_age")
	c.get(s.Index+"@a/b/-/b-2.0.1.tgz").is(http.StatusForbidden, "no dates")
	c.get(s.Index+"@banned%2fb").is(http.StatusForbidden, "@banned/b", "deny[1]")
}

func TestNPM_TarballInAnotherLayoutMustBeListed(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	files := ca.Serve(t, pages{"/get/@a/b/1.0.0/abc": "one", "/get/@a/b/1.0.0/def": "two"})
	s := ca.Serve(t, pages{"/@a/b": `{"versions": {"1.0.0": {"dist": {"tarball": "` + files.URL + `/get/@a/b/1.0.0/abc"}}}}`})
	c := newClient(t, ca, namesOnly, at(t, "node", s.URL, files.Host))
	c.get(files.URL+"/get/@a/b/1.0.0/abc").is(http.StatusOK, "one")
	c.get(files.URL + "/get/@a/b/1.0.0/def").is(http.StatusForbidden)
}

func TestNPM_AuditPasses(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := ca.NPM(t)
	newClient(t, ca, namesOnly, at(t, "node", s.Index)).do(http.MethodPost, s.Index+"-/npm/v1/security/advisories/bulk").is(http.StatusOK, "{}")
}

func TestUpload_PassesAndFetchesNothing(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	const file = "/banned/-/banned-1.0.0.tgz"
	s := ca.Serve(t, pages{file: "contents", "/moved": "-> /contents"}) // whatever the method
	c := newClient(t, ca, namesOnly, at(t, "node", s.URL))
	for _, method := range []string{http.MethodPut, http.MethodDelete, http.MethodPost} {
		form := []string{"Content-Type", "multipart/form-data; boundary=x"}
		c.do(method, s.URL+file, form...).is(http.StatusOK).lacks("contents")
		c.do(method, s.URL+"/missing", form...).is(http.StatusNotFound)
		if got := c.do(method, s.URL+"/moved", form...).header.Get("Location"); got != "" {
			t.Errorf("%s is redirected to %q", method, got)
		}
	}
	c.do(http.MethodPost, s.URL+"/banned.git/git-upload-pack").is(http.StatusForbidden)
}

func TestNPM_LatestNeverMovesUp(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	for want, manifests := range map[string]string{
		"4.21.0": `"4.20.0": {}, "4.21.0": {"deprecated": ""}`,
		"4.20.0": `"4.20.0": {}, "4.21.0": {"deprecated": "broken"}`,
		"4.19.0": `"4.19.0": {"deprecated": "old"}`,
	} {
		s := ca.Serve(t, pages{"/demo": fmt.Sprintf(`{
			"dist-tags": {"latest": "4.21.1", "next": "5.0.0"}, "versions": {%s, "4.21.1": {}, "5.0.0": {}},
			"time": {"4.19.0": %[2]q, "4.20.0": %[2]q, "4.21.0": %[2]q, "5.0.0": %[2]q, "4.21.1": %[3]q}}`, manifests, ago(30*day), ago(time.Hour))})
		newClient(t, ca, weekOld, at(t, "node", s.URL)).get(s.URL+"/demo").is(http.StatusOK, `{"latest":"`+want+`","next":"5.0.0"}`)
	}
}

func TestNPM_AnswersForOneVersionOrTag(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	for _, name := range []string{"demo", "@acme/-ui"} {
		first := testregistry.Release{Name: name, Version: "1.0.0", Age: 30 * day}
		s := ca.NPM(t, first, testregistry.Release{Name: name, Version: "2.0.0", Age: time.Hour})
		c := newClient(t, ca, weekOld, at(t, "node", s.Index))
		escaped := strings.Replace(name, "/", "%2f", 1)
		for _, part := range []string{"/latest", "/1.0.0"} {
			c.get(s.Index+escaped+part).is(http.StatusOK, `"version":"1.0.0"`).lacks("versions")
		}
		c.get(s.Index+name+"/2.0.0").is(http.StatusForbidden, "2.0.0", "min_age")
		c.get(s.Index + name + "/3.0.0").is(http.StatusNotFound)
		c.get(s.Index+"-/package/"+escaped+"/dist-tags").is(http.StatusOK, `{"latest":"1.0.0"}`)
		c.get(s.URL + first.TarballPath()).is(http.StatusOK)
		c.get(s.Index+"banned/latest").is(http.StatusForbidden, "deny[0]")
	}
}

func TestNPM_TarballWithNoNameInItsURLIsKnownFromThePackument(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := ca.Serve(t, pages{
		"/demo":       `{"versions": {"1.0.0": {"dist": {"tarball": "/blobs/0/aa"}}, "2.0.0": {"dist": {"tarball": "/blobs/0/bb"}}}}`,
		"/blobs/0/aa": "good", "/blobs/0/bb": "bad",
	})
	c := newClient(t, ca, denying("demo@2.0.0"), at(t, "node", s.URL))
	c.get(s.URL + "/blobs/0/aa").is(http.StatusForbidden)
	c.get(s.URL + "/demo").is(http.StatusOK)
	c.get(s.URL+"/blobs/0/aa").is(http.StatusOK, "good")
	c.get(s.URL+"/blobs/0/bb").is(http.StatusForbidden, "deny[0]")
}
