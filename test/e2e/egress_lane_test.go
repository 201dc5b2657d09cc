package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestEgress_CurlSpeaksHTTP2ToAnInspectedHost(t *testing.T) {
	t.Parallel()
	_, err := exec.LookPath("curl")
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip("curl is not installed")
	}
	check(t, err)
	const token, size = "a-token-of-some-length", 4 << 20 // past every window
	ca := testregistry.NewCA(t)
	origin := ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s%s", body, r.Header.Get("X-Token"))
	}))
	s := providertest.NewFleet(t, binDir, fmt.Sprintf(`egress: {ca_file: %q}
profiles:
  default:
    policy:
      network_egress: allowlist
      network_allow: [%q]
      network_allow_private: [127.0.0.1/32]
      credentials: [{host: %[2]q, header: X-Token, value_env: TOKEN}]
`, ca.File(), origin.Host), "TOKEN="+token).Session(t, "default")

	got := s.OK(client.Command(fmt.Sprintf("head -c %d /dev/zero | curl -fsS --data-binary @- -o reply -w '%%{http_version} ' %s && sha256sum <reply", size, origin.URL)))
	want := sha256.Sum256(append(make([]byte, size), strings.Repeat("*", len(token))...))
	wantEqual(t, "the version and the reply's digest", strings.TrimSpace(got), fmt.Sprintf("2 %x  -", want))
}

func TestEgress_AParentProxysRefusalIsANotice(t *testing.T) {
	t.Parallel()
	parent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusProxyAuthRequired) }))
	t.Cleanup(parent.Close)
	origin := testregistry.NewCA(t).Serve(t, http.NotFoundHandler())
	s := newFleet(t, fmt.Sprintf(`egress: {upstream_proxy: %q}
profiles: {default: {policy: {network_egress: allowlist, network_allow: [%q], network_allow_private: [127.0.0.1/32]}}}
`, parent.URL, origin.Host)).Session(t, "default")
	if r := s.Do(sendRequest("GET", origin.URL, "None", ""), client.Options{}); !hasBrokerNotice(r, wire.NoticeEgressFailed, "407") {
		t.Errorf("the job printed %q with the notices %v, want one of the proxy's 407", r.Stderr, r.Notices)
	}
}

func TestCheck_NamesACredentialThatCanNeverApply(t *testing.T) {
	t.Parallel()
	newFleet(t, `profiles:
  default:
    policy:
      network_egress: allowlist
      network_allow: ["api.localhost:8443"]
      credentials: [{host: api.localhost, header: X-Token, value_env: TOKEN}]
`).Worker(t, "check").WantStatus(0).WantInStderr("the credential for api.localhost (X-Token) can never apply", "only api.localhost:8443")
}
