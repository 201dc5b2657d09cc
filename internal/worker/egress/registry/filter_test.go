package registry_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/egress/registry"
)

// forEachEcosystem runs a test against each kind of registry, holding releases.
func forEachEcosystem(t *testing.T, test func(*testing.T, fixture)) {
	t.Run("python", func(t *testing.T) {
		t.Parallel()
		ca := testregistry.NewCA(t)
		s := ca.PythonWith(t, testregistry.PythonOptions{SeparateFiles: true}, releases...)
		test(t, fixture{s, ca, at(t, "python", s.Index, s.Files.Host), testregistry.Release.WheelPath})
	})
	t.Run("node", func(t *testing.T) {
		t.Parallel()
		ca := testregistry.NewCA(t)
		s := ca.NPM(t, releases...)
		test(t, fixture{s, ca, at(t, "node", s.Index), testregistry.Release.TarballPath})
	})
}

type fixture struct {
	*testregistry.Server
	ca       *testregistry.CA
	registry registry.Registry
	path     func(testregistry.Release) string
}

func (f fixture) file(r testregistry.Release) string { return f.Files.URL + f.path(r) }

func TestHosts_AreSpeltAsTheBrokerDoes(t *testing.T) {
	t.Parallel()
	got := registry.NewFilter(namesOnly, []registry.Registry{
		at(t, "python", "https://user:pass@Index.example:443/simple", "files.example:8443"),
		at(t, "node", "https://index.example/npm/"),
		at(t, "ruby", "https://gems.example"),
	}, "").Hosts()
	if want := []string{"files.example:8443", "index.example"}; !slices.Equal(got, want) {
		t.Errorf("Hosts() = %q, want %q", got, want)
	}
}

func TestDeniedName_NeverReachesTheRegistry(t *testing.T) {
	t.Parallel()
	forEachEcosystem(t, func(t *testing.T, f fixture) {
		c := newClient(t, f.ca, namesOnly, f.registry)
		for _, url := range []string{f.Index + "banned", f.Index + "BANNED", f.file(banned)} {
			c.get(url).is(http.StatusForbidden, "package_install.deny[0]")
		}
		if got := c.denials(); len(got) != 3 || got[0].Name != "banned" || got[2].Version != "1.0.0" {
			t.Errorf("denials = %+v, want three of banned", got)
		}
		if n := f.Requests().Connections + f.Files.Requests().Connections; n != 0 {
			t.Errorf("the registry saw %d connections, want none", n)
		}
		c.get(f.Index+"demo").is(http.StatusOK, "1.0.0", "2.0.0")
		c.get(f.file(young)).is(http.StatusOK)
	})
}

func TestMinAge_SaysWhatItTrimsAndRefusesAnEmptyPackage(t *testing.T) {
	t.Parallel()
	forEachEcosystem(t, func(t *testing.T, f fixture) {
		c := newClient(t, f.ca, weekOld, f.registry)
		c.get(f.Index+"demo").is(http.StatusOK, "1.0.0").lacks("2.0.0")
		c.get(f.Index + "absent").is(http.StatusNotFound)
		if got := c.reported(); len(got) != 1 || !strings.HasPrefix(got[0].Withheld, "2.0.0 (it was published") {
			t.Errorf("reports = %+v, want only that 2.0.0 is withheld", got)
		}
		c.get(f.Index+"fresh").is(http.StatusForbidden, "fresh", "min_age")
		if got := c.denials(); len(got) != 1 || got[0].Name != "fresh" {
			t.Errorf("denials = %+v, want one of fresh", got)
		}
	})
}

func TestDownload_IsCheckedWithNoIndexAskedFor(t *testing.T) {
	t.Parallel()
	forEachEcosystem(t, func(t *testing.T, f fixture) {
		c := newClient(t, f.ca, weekOld, f.registry)
		c.get(f.file(young)).is(http.StatusForbidden, "demo 2.0.0", "min_age")
		c.get(f.file(old)).is(http.StatusOK)
		want := egress.Package{
			Host: f.Files.Host, Ecosystem: f.registry.Ecosystem, Name: "demo", Version: "1.0.0",
			File: f.path(old)[strings.LastIndexByte(f.path(old), '/')+1:],
		}
		if got := c.reported(); len(got) != 2 || got[0].Denied == "" || got[1] != want {
			t.Errorf("reports = %+v, want a denial and %+v", got, want)
		}
		c.get(f.file(old), "Range", "bytes=0-3").is(http.StatusPartialContent)
		c.get(f.file(testregistry.Release{Name: "demo", Version: "9.0.0"})).is(http.StatusForbidden)
	})
}

func TestDates_AreRememberedForOneScopeOnly(t *testing.T) {
	t.Parallel()
	forEachEcosystem(t, func(t *testing.T, f fixture) {
		filter := registry.NewFilter(weekOld, []registry.Registry{f.registry}, t.TempDir())
		first, second := wrap(t, f.ca, filter), wrap(t, f.ca, filter)
		for _, c := range []*client{first, first, second} {
			c.get(f.file(young)).is(http.StatusForbidden)
		}
		if got := f.Requests().URIs(); len(got) != 2 {
			t.Errorf("the registry saw %q, want one index for each scope", got)
		}
	})
}

func TestIndex_IgnoresConditionsAndForbidsCaching(t *testing.T) {
	t.Parallel()
	forEachEcosystem(t, func(t *testing.T, f fixture) {
		c := newClient(t, f.ca, weekOld, f.registry)
		got := c.get(f.Index+"demo", "If-None-Match", "*", "Range", "bytes=0-3", "X-Original-URL", "/banned").
			is(http.StatusOK, "1.0.0").lacks("2.0.0").header
		if got.Get("ETag") != "" || got.Get("Cache-Control") != "no-store" {
			t.Errorf("headers = %v, want no-store and no ETag", got)
		}
		if sent := f.Requests().Requests[0].Header; sent.Get("Accept-Encoding") != "gzip" || sent.Get("X-Original-URL") != "" {
			t.Errorf("the registry saw %v, want gzip and no X-Original-URL", sent)
		}
		c.do(http.MethodHead, f.Index+"demo").is(http.StatusOK).lacks("demo")
	})
}

func TestUnattributedRequests_AreRefused(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := ca.Serve(t, pages{})
	c := newClient(t, ca, namesOnly, at(t, "python", s.URL+"/simple"), at(t, "node", s.URL+"/npm"))
	for _, path := range []string{
		"/", "/simple/", "/npm/", "/pypi/banned/json", "/simple/demo/?format=x", "/npm/demo?x=banned",
		"/simple/demo/../banned/", "/simple/demo/%2e%2e/banned/", "/simple//banned/", "/simple/%62anned/",
		"/simple/demo%2f..%2fbanned/", "/simple/demo;x/", `/simple/demo\..\banned/`, "/simple/demo%00/", "/simple/d%C3%A9mo/",
		"/npm/demo/1.0.0/x", "/npm/-/v1/search", "/npm/@banned%252fx", "/npm/@x%2f..%2fbanned", "/npm/demo/-/../../banned",
		"/npm/demo/-/demo-1.0.0.tgz/", "/npm/demo/-/demo-x.tgz",
	} {
		c.get(s.URL + path).is(http.StatusForbidden)
	}
	for _, method := range []string{http.MethodPost, http.MethodPatch, http.MethodOptions} {
		c.do(method, s.URL+"/npm/demo").is(http.StatusForbidden)
	}
	if got := s.Requests().URIs(); len(got) != 0 {
		t.Errorf("the registry saw %q, want nothing", got)
	}
}

func TestPermittedName_CannotFetchAnotherPackagesFile(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := ca.Serve(t, pages{
		"/simple/demo/": `<a href="/f/banned-1.0.tar.gz"></a><a href="/f/demo-1.0.tar.gz"></a>`,
		"/npm/demo":     `{"versions": {"1.0.0": {"dist": {"tarball": "/npm/banned/-/banned-1.0.0.tgz"}}}}`,
	})
	c := newClient(t, ca, namesOnly, at(t, "python", s.URL+"/simple/"), at(t, "node", s.URL+"/npm/"))
	c.get(s.URL+"/simple/demo/").is(http.StatusOK, "demo-1.0").lacks("banned")
	c.get(s.URL + "/npm/demo").is(http.StatusOK)
	for _, path := range []string{
		"/f/banned-1.0.tar.gz", "/simple/demo/banned-1.0.tar.gz", "/f/banned-1.0.tar.gz/demo-1.0.tar.gz", "/f/demo-1.0.tar.gz?id=7",
		"/npm/banned/-/banned-1.0.0.tgz", "/npm/demo/-/banned-1.0.0.tgz", "/npm/banned/-/demo-1.0.0.tgz",
	} {
		c.get(s.URL + path).is(http.StatusForbidden)
	}
}

func TestRedirects_WorkAndStayFiltered(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	storage, outside := ca.Serve(t, pages{"/blob": "the file"}), ca.Serve(t, pages{})
	s := ca.Serve(t, pages{
		"/a/-/a-1.0.0.tgz": "-> " + storage.URL + "/blob?signature=1",
		"/b/-/b-1.0.0.tgz": "-> " + outside.URL + "/blob",
		"/c/-/c-1.0.0.tgz": "-> /c/-/c-1.0.0.tgz",
		"/demo":            "-> " + ca.NPM(t, releases...).Index + "demo",
	})
	c := newClient(t, ca, namesOnly, at(t, "node", s.URL, storage.Host))
	c.get(s.URL+"/a/-/a-1.0.0.tgz", "Authorization", "Bearer x").is(http.StatusOK, "the file")
	if got := storage.Requests().Requests[0].Header.Get("Authorization"); got != "" {
		t.Errorf("another host saw Authorization %q, want none", got)
	}
	c.get(storage.URL + "/blob?signature=1").is(http.StatusForbidden)
	if got := c.get(s.URL + "/b/-/b-1.0.0.tgz").is(http.StatusFound).header.Get("Location"); got != outside.URL+"/blob" {
		t.Errorf("Location = %q, want the unfiltered host", got)
	}
	c.get(s.URL+"/c/-/c-1.0.0.tgz").is(http.StatusBadGateway, "redirects")
	newClient(t, ca, weekOld, at(t, "node", s.URL)).get(s.URL+"/demo").is(http.StatusOK, "1.0.0").lacks("2.0.0")
}

func TestUnusableIndex_IsNotPassedOn(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := ca.Serve(t, pages{
		"/npm/cut": `{"versions": {`, "/npm/empty": "", "/simple/text/": "text",
		"/simple/many/": `{"files": [` + strings.Repeat("0,", 100_000) + `0]}`,
	})
	c := newClient(t, ca, weekOld, at(t, "python", s.URL+"/simple/"), at(t, "node", s.URL+"/npm/"))
	for _, path := range []string{"/npm/cut", "/npm/empty", "/simple/text/", "/simple/many/"} {
		c.get(s.URL + path).is(http.StatusBadGateway)
	}
}

func TestUnreadIndexes_StallOnlyTheirOwnScope(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := ca.NPM(t, releases...)
	filter := registry.NewFilter(weekOld, []registry.Registry{at(t, "node", s.Index)}, t.TempDir())
	slow := wrap(t, ca, filter)
	open := func(ctx context.Context) (io.Closer, error) {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, s.Index+"demo", nil)
		resp, err := slow.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		return resp.Body, nil
	}
	var unread io.Closer
	for range 2 {
		var err error
		if unread, err = open(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := open(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a third index: error = %v, want it to wait", err)
	}
	wrap(t, ca, filter).get(s.Index + "demo").is(http.StatusOK)
	unread.Close()
	slow.get(s.Index + "demo").is(http.StatusOK)
}

func TestDeniedRelease_IsHiddenAndRefused(t *testing.T) {
	t.Parallel()
	forEachEcosystem(t, func(t *testing.T, f fixture) {
		for _, entry := range map[string][]string{"python": {"demo==2.0", "demo>=1.5"}, "node": {"demo@2.0.0", "demo@>=1.5"}}[f.registry.Ecosystem] {
			c := newClient(t, f.ca, denying(entry), f.registry)
			c.get(f.file(young)).is(http.StatusForbidden, "demo 2.0.0", "deny[0]")
			c.get(f.Index+"demo").is(http.StatusOK, "1.0.0").lacks("2.0.0")
			c.get(f.file(old)).is(http.StatusOK)
		}
	})
}

func TestFailingIndex_IsReportedWithItsCause(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	for ecosystem, path := range map[string]string{"python": "/demo/", "node": "/demo", "go": "/a.test/demo/@v/list", "cargo": "/de/mo/demo"} {
		c := newClient(t, ca, weekOld, at(t, ecosystem, s.URL))
		c.get(s.URL + path).is(http.StatusBadGateway)
		if got := c.reported(); len(got) != 1 || !strings.Contains(got[0].Failed, "502") {
			t.Errorf("%s: reports = %+v, want the 502", ecosystem, got)
		}
	}
}
