package registry_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/egress/registry"
)

func (c *client) linked(host string, registryIsReachable bool) bool {
	return c.RoundTripper.(egress.LinkFollower).Linked(c.t.Context(), host, func(string) bool { return registryIsReachable })
}

func TestLinkedHost_IsFoundBeforeAnyIndexIsAskedFor(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := ca.PythonWith(t, testregistry.PythonOptions{SeparateFiles: true}, releases...)
	c := newClient(t, ca, weekOld, at(t, "python", s.Index))
	if c.linked(s.Files.Host, false) || len(s.Requests().Requests) != 0 {
		t.Error("a registry that is out of reach was asked")
	}
	if !c.linked(s.Files.Host, true) {
		t.Fatal("the host of the files was not found")
	}
	asked := len(s.Requests().Requests)
	if c.linked("other.test", true) || len(s.Requests().Requests) != asked {
		t.Error("another host is taken for one of files, or the registry was asked again")
	}
	for _, suffix := range []string{"", "/", "/.", ";x", "?x"} {
		c.get(s.Files.URL + banned.WheelPath() + suffix).is(http.StatusForbidden)
		c.get(s.Files.URL + young.WheelPath() + suffix).is(http.StatusForbidden)
	}
	c.get(s.Files.URL + old.WheelPath()).is(http.StatusOK)
}

func TestLinkedHost_IsSharedByScopesAndKeepsItsOtherUses(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	files := ca.Serve(t, pages{"/demo-1.0.zip": "demo", "/api/a b": "other", "/tool-1.0.tar.gz": "tool"})
	s := ca.Serve(t, pages{"/demo/": `<a href="` + files.URL + `/demo-1.0.zip" data-upload-time="` + ago(time.Hour) + `">`})
	filter := registry.NewFilter(weekOld, []registry.Registry{at(t, "python", s.URL)}, t.TempDir())
	wrap(t, ca, filter).get(s.URL + "/demo/")

	c := wrap(t, ca, filter)
	if !c.linked(files.Host, false) {
		t.Fatal("the host that another scope's index linked to is not known")
	}
	c.get(files.URL+"/demo-1.0.zip").is(http.StatusForbidden, "min_age")
	c.do(http.MethodPost, files.URL+"/demo-1.0.zip").is(http.StatusForbidden, "min_age")
	c.get(files.URL+"/tool-1.0.tar.gz").is(http.StatusOK, "tool")
	c.do(http.MethodPost, files.URL+"/api/a%20b").is(http.StatusOK, "other")
}

func TestLinkedHost_OfNPMAndCargo(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	files := ca.Serve(t, pages{})
	for ecosystem, c := range map[string]struct {
		site pages
		file string
	}{
		"node":  {pages{"/banned": `{"versions": {"1.0.0": {"dist": {"tarball": "` + files.URL + `/f/banned-1.0.0.tgz"}}}}`}, "/f/banned-1.0.0.tgz"},
		"cargo": {pages{"/config.json": `{"dl": "` + files.URL + `/f"}`}, "/f/banned/1.0.0/download"},
	} {
		client := newClient(t, ca, namesOnly, at(t, ecosystem, ca.Serve(t, c.site).URL))
		if !client.linked(files.Host, true) {
			t.Errorf("%s: the host of the files was not found", ecosystem)
		}
		client.get(files.URL+c.file).is(http.StatusForbidden, "deny[0]")
	}
}

func TestEachIndex_HasTheRules(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	first, second := ca.Python(t, old), ca.Python(t, releases...)
	c := newClient(t, ca, weekOld, at(t, "python", first.Index), at(t, "python", second.Index))
	c.get(second.Index+"banned/").is(http.StatusForbidden, "deny[0]")
	c.get(second.URL+young.WheelPath()).is(http.StatusForbidden, "min_age")
}

func TestLinkedHost_OfAPrivateIndexIsFoundFromItsListOfProjects(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	files := ca.Serve(t, pages{"/ours-1.0.zip": "ours"})
	s := ca.Serve(t, pages{
		"/simple/":      `<a href="../">up</a> <a href="/simple/Ours/">Ours</a>`,
		"/simple/ours/": `<a href="` + files.URL + `/ours-1.0.zip" data-upload-time="` + ago(time.Hour) + `">`,
	})
	c := newClient(t, ca, weekOld, at(t, "python", s.URL+"/simple"))
	if !c.linked(files.Host, true) {
		t.Fatal("the host of the files was not found")
	}
	c.get(files.URL+"/ours-1.0.zip").is(http.StatusForbidden, "min_age")
}

func TestLinkedHost_IsFoundPastAnUnusableIndexAndFromALinkWithNoTLS(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := ca.Serve(t, pages{"/banned/": "plain text", "/demo/": `<a href="http://files.test/demo-1.0.zip">`})
	if !newClient(t, ca, denying("banned", "demo == 1.0"), at(t, "python", s.URL)).linked("files.test", true) {
		t.Error("the host of the files was not found")
	}
}

// A registry takes a malicious package down, and lock files still name its files.
func TestLinkedHost_RefusesADeniedReleaseThatHasLeftTheIndex(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	files := ca.Serve(t, pages{"/gone-1.0.0.zip": "bad", "/gone-1.0.0.tgz": "bad"})
	for ecosystem, c := range map[string]struct {
		site pages
		file string
	}{
		"python": {pages{"/six/": `<a href="` + files.URL + `/six-1.0.zip">`}, "/gone-1.0.0.zip"},
		"node":   {pages{"/ms": `{"versions": {"1.0.0": {"dist": {"tarball": "` + files.URL + `/ms-1.0.0.tgz"}}}}`}, "/gone-1.0.0.tgz"},
	} {
		client := newClient(t, ca, denying("gone==1.0.0", "gone@1.0.0"), at(t, ecosystem, ca.Serve(t, c.site).URL))
		client.linked(files.Host, true)
		client.get(files.URL+c.file).is(http.StatusForbidden, "gone 1.0.0", "deny")
	}
}

func TestLinkedHost_OutlastsARestartForItsOwnRegistryOnly(t *testing.T) {
	t.Parallel()
	ca, stateDir := testregistry.NewCA(t), t.TempDir()
	s := ca.PythonWith(t, testregistry.PythonOptions{SeparateFiles: true}, old, young)
	start := func(index string) *client {
		return wrap(t, ca, registry.NewFilter(weekOld, []registry.Registry{at(t, "python", index)}, stateDir))
	}
	start(s.Index).get(s.Index + "demo/").is(http.StatusOK)

	c := start(s.Index)
	if !c.linked(s.Files.Host, false) {
		t.Fatal("the host of the files was forgotten")
	}
	c.get(s.Files.URL+young.WheelPath()).is(http.StatusForbidden, "min_age")
	if start(s.URL+"/other/").linked(s.Files.Host, false) {
		t.Error("another registry has the host too")
	}
}
