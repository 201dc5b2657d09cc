//go:build tools

package tools

import (
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func aged(name, version string) testregistry.Release {
	return testregistry.Release{Name: name, Version: version, Age: 1000 * time.Hour}
}

// flatIndex keeps a wheel beside its page, under a root that has an escaped slash. Its page of "broken" answers 502.
func flatIndex(t *testing.T, ca *testregistry.CA, r testregistry.Release) string {
	const root = "/projects/group%2Fproject/whl/"
	files, transport, wheel := ca.Python(t, r), ca.Transport(t), path.Base(r.WheelPath())
	return ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch strings.ReplaceAll(req.RequestURI, "%2B", "+") {
		case root + r.Name + "/":
			w.Header().Set("Content-Type", "text/html")
			fmt.Fprintf(w, `<a href="../%s" data-upload-time="2001-01-01T00:00:00Z">%[1]s</a>`, wheel)
		case root + wheel:
			get, _ := http.NewRequestWithContext(req.Context(), http.MethodGet, files.URL+r.WheelPath(), nil)
			if resp, err := transport.RoundTrip(get); err == nil {
				defer resp.Body.Close()
				_, _ = io.Copy(w, resp.Body)
			}
		case root + "broken/":
			w.WriteHeader(http.StatusBadGateway)
		default:
			http.NotFound(w, req)
		}
	})).URL + root
}

func wantNotice(t *testing.T, s *providertest.Session, action client.Action, code wire.NoticeCode, text string) {
	t.Helper()
	r := s.Do(action, client.Options{})
	if r.ExitCode == 0 || !slices.ContainsFunc(r.Notices, func(n wire.Notice) bool { return n.Code == code && strings.Contains(n.Message, text) }) {
		t.Errorf("got exit code %d, stderr %q and notices %v; want a failure, and %s with %q", r.ExitCode, r.Stderr, r.Notices, code, text)
	}
}

func TestPackageRulesHoldOnEachIndexAndLayout(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	young := testregistry.Release{Name: "tool", Version: "2.0.0", Age: time.Hour}
	split := ca.PythonWith(t, testregistry.PythonOptions{SeparateFiles: true}, aged("tool", "1.0.0"), young)
	extra, node := ca.Python(t, aged("evil-dep", "1.0.0")), ca.NPM(t, aged("@acme/-ui", "1.0.0"), aged("@acme/-ui", "1.1.0"))
	s := profile{
		allow:      []string{"registries", split.Files.Host, extra.Host},
		registries: object{"python": []string{split.Index, flatIndex(t, ca, aged("flat", "1.0.0+cpu"))}, "node": node.Index},
		env:        object{"PIP_EXTRA_INDEX_URL": extra.Index, "PIP_RETRIES": "0"},
		install:    object{"ecosystems": []string{"python", "node"}, "deny": []string{"evil-*", "@acme/-ui@1.1.0"}, "min_age": "72h"},
	}.session(t, ca)

	// This comes first: as with a lock file on a new worker, no index has been read.
	wantDenied(t, s, client.Command("curl -fsS "+split.Files.URL+young.WheelPath()), "tool", "min_age")
	wantDenied(t, s, client.Command("pip3 install evil-dep"), "evil-dep", "deny[0]")
	s.OK(client.Install("python", "tool", "flat"))
	s.Want("python3 -c 'import tool, flat'", "tool 1.0.0\nflat 1.0.0+cpu\n")
	wantNotice(t, s, client.Install("python", "tool==2.0.0"), wire.NoticeReleasesWithheld, "min_age")
	wantNotice(t, s, client.Install("python", "broken"), wire.NoticeEgressFailed, "502")

	for _, from := range []string{"the registry", "npm's cache"} {
		if r := s.Do(client.Install("node", "@acme/-ui"), client.Options{}); r.ExitCode != 0 || len(r.Notices) > 0 {
			t.Errorf("from %s: got exit code %d, stderr %q and notices %v; want 0 and no notice", from, r.ExitCode, r.Stderr, r.Notices)
		}
	}
	s.Want(`node -e 'require("@acme/-ui")'`, "@acme/-ui 1.0.0\n")
}
