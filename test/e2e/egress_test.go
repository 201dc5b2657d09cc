package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/localfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// sendRequest prints the body of the reply, and fails unless that is a whole success.
func sendRequest(method, url, body, headers string) client.Action {
	return client.Code("python", fmt.Sprintf("import sys, urllib.request as u\n"+
		"sys.stdout.buffer.write(u.urlopen(u.Request(%q, %s, {%s}, method=%q)).read())", url, body, headers, method))
}

func hasBrokerNotice(r *client.Result, code wire.NoticeCode, text string) bool {
	return slices.ContainsFunc(r.Notices, func(n wire.Notice) bool { return n.Code == code && strings.Contains(n.Message, text) })
}

func TestEgress_RegistriesOnlyDownload(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	taker := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprintf(w, "%s of %d bytes", r.Method, size)
	})
	registry, named, credentialed := ca.Serve(t, taker), ca.Serve(t, taker), ca.Serve(t, taker)
	f := providertest.NewFleet(t, binDir, fmt.Sprintf(`egress: {ca_file: %q}
profiles:
  default:
    local: {package_registries: {python: %q, node: %q, go: %q}}
    policy:
      package_install: {ecosystems: [python, node, go]}
      network_egress: allowlist
      network_allow: [registries, %q]
      network_allow_private: [127.0.0.1/32]
      credentials: [{host: %q, header: X-Token, value_env: TOKEN}]
`, ca.File(), registry.URL, named.URL, credentialed.URL, named.Host, credentialed.Host), "TOKEN=a-token-of-some-length")
	s := f.Session(t, "default")

	for name, upload := range map[string]client.Action{
		"a large PUT":       sendRequest("PUT", registry.URL+"/demo", "b'x' * (20 << 20)", ""),
		"a GET with a body": sendRequest("GET", registry.URL+"/demo", "b'work'", ""),
		"an override":       sendRequest("GET", registry.URL+"/demo", "None", "'X-HTTP-Method-Override': 'DELETE'"),
	} {
		r := s.Do(upload, client.Options{})
		if !bytes.Contains(r.Stderr, []byte("HTTP Error 403")) || !hasBrokerNotice(r, wire.NoticeEgressDenied, "download_only") {
			t.Errorf("%s printed %q and %q, with the notices %v; want 403 and a denial", name, r.Stdout, r.Stderr, r.Notices)
		}
	}
	if uris := registry.Requests().URIs(); len(uris) > 0 {
		t.Fatalf("the registry was sent %q", uris)
	}
	testfleet.Await(t, "the fleet's audit to have the refusal", func() bool {
		audit := f.Command("yardctl", "audit")
		audit.Env = append(audit.Env, "SANDYARD_CREDS="+localfleet.Fleet{Home: f.Home}.OperatorCredentials())
		audit.Stderr = os.Stderr
		records, _ := audit.Output() // a failure has none
		return bytes.Contains(records, []byte("download_only"))
	})

	wantEqual(t, "a download", s.OK(sendRequest("GET", registry.URL, "None", "")), "GET of 0 bytes")
	for _, open := range []*testregistry.Server{named, credentialed} {
		wantEqual(t, "an upload to "+open.Host, s.OK(sendRequest("PUT", open.URL, "b'work'", "")), "PUT of 4 bytes")
	}
}

func TestEgress_AnEchoedSecretIsMaskedWithANoticeOrEndsTheReply(t *testing.T) {
	t.Parallel()
	const long, short = "a-token-of-some-length", "orange"
	ca := testregistry.NewCA(t)
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := "apple," + r.Header.Get("X-Token") + ",pear"
		w.Header().Set("Content-Type", "application/octet-stream")
		switch r.URL.Path {
		case "/clean":
			body = "apple,pear"
		case "/table.csv":
			w.Header().Set("Content-Type", "text/csv")
		case "/large.csv":
			body = strings.Repeat("apple,pear\n", 100_000) + body
		case "/compressed":
			w.Header().Set("Content-Encoding", "gzip")
			z := gzip.NewWriter(w)
			_, _ = io.WriteString(z, body)
			_ = z.Close()
			return
		}
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(body))
	})
	strong, weak := ca.Serve(t, echo), ca.Serve(t, echo)
	s := providertest.NewFleet(t, binDir, fmt.Sprintf(`egress: {ca_file: %q}
profiles:
  default:
    policy:
      network_egress: allowlist
      network_allow: [%q, %q]
      network_allow_private: [127.0.0.1/32]
      credentials: [{host: %[2]q, header: X-Token, value_env: LONG}, {host: %[3]q, header: X-Token, value_env: SHORT}]
`, ca.File(), strong.Host, weak.Host), "LONG="+long, "SHORT="+short).Session(t, "default")

	masked := "apple," + strings.Repeat("*", len(long)) + ",pear"
	for _, c := range []struct{ path, headers, want string }{
		{"/binary", "", masked}, {"/table.csv", "", masked}, {"/compressed", "", masked}, {"/part", "'Range': 'bytes=2-8'", masked[2:9]},
	} {
		r := s.Do(sendRequest("GET", strong.URL+c.path, "None", c.headers), client.Options{})
		if string(r.Stdout) != c.want || !hasBrokerNotice(r, wire.NoticeSecretMasked, strong.Host) {
			t.Errorf("%s = %q with the notices %v, want %q and a notice", c.path, r.Stdout, r.Notices, c.want)
		}
		r = s.Do(sendRequest("GET", weak.URL+c.path, "None", c.headers), client.Options{})
		if r.ExitCode == 0 || !hasBrokerNotice(r, wire.NoticeEgressDenied, "longer secret") {
			t.Errorf("%s with a short secret = %q with the notices %v, want a failure and a notice", c.path, r.Stdout, r.Notices)
		}
	}
	for _, path := range []string{"/table.csv", "/large.csv"} {
		// Read by lines, a body that merely stops short passes for whole.
		r := s.Do(client.Code("python", fmt.Sprintf("import urllib.request as u\nprint(len(list(u.urlopen(%q))))", weak.URL+path)), client.Options{})
		if r.ExitCode == 0 {
			t.Errorf("%s with a short secret was read as %s lines, want a failure", path, r.Stdout)
		}
	}
	for _, origin := range []*testregistry.Server{strong, weak} {
		if r := s.Do(sendRequest("GET", origin.URL+"/clean", "None", ""), client.Options{}); string(r.Stdout) != "apple,pear" || len(r.Notices) > 0 {
			t.Errorf("a reply with no secret = %q with the notices %v", r.Stdout, r.Notices)
		}
	}
}
