//go:build upgrade

package upgrade

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

func TestEgress_AContextKeepsItsRegistryUntilItsSandboxStartsAgain(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	registry := ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "answered "+r.Method) }))
	config := fmt.Sprintf(`egress: {ca_file: %q}
profiles:
  default:
    local: {package_registries: {python: %q}}
    policy: {package_install: {ecosystems: [python]}, network_egress: allowlist, network_allow: [registries], network_allow_private: [127.0.0.1/32]}
`, ca.File(), registry.URL)
	released, current := providertest.NewFleet(t, releasedDir, config), providertest.NewFleet(t, binDir, config)
	current.Home, current.Config = released.Home, released.Config
	cell := func(f *providertest.Fleet, session, code string) providertest.Outcome {
		return f.Submit(t, "code", "--session", session, "--context", "main", code)
	}
	// The roots are loaded once, as a long-lived client loads them.
	setUp := fmt.Sprintf(`import ssl, urllib.request
roots = ssl.create_default_context()
def send(body=None): print(urllib.request.urlopen(%q, body, context=roots).read().decode())
send()`, registry.URL)

	cell(released, "old", setUp).Want(0, "answered GET\n")
	for _, before := range []*providertest.Fleet{released, current} {
		before.KillWorker(t)
		cell(current, "old", "send()").Want(0, "answered GET\n")
	}
	cell(current, "new", setUp).Want(0, "answered GET\n")
	current.KillWorker(t)
	cell(current, "new", "send(b'work')").WantStatus(1).WantInStderr("download_only")

	current.Worker(t, "stop").WantStatus(0)
	cell(current, "old", setUp).Want(0, "answered GET\n")
	cell(current, "old", "send(b'work')").WantStatus(1).WantInStderr("download_only")

	current.KillWorker(t)
	cell(released, "old", "send()").Want(0, "answered GET\n")
}
