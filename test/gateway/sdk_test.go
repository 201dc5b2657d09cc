//go:build sdk

// Package gateway tests the gateway with E2B's official SDKs. `make test-gateway` runs it.
package gateway

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/test/rig"
)

const config = `
egress: {ca_file: %q}
default_profile: default
profiles:
  default: {}
  small: {policy: {disk_mb: 4}}
  online:
    policy: {network_egress: allowlist, network_allow: [%q, %q], network_allow_private: [127.0.0.1/32]}
`

func TestOfficialSDKs_WorkUnchanged(t *testing.T) {
	bin := os.Getenv("SANDYARD_TEST_BIN")
	if bin == "" {
		t.Fatal("run this test with `make test-gateway`")
	}
	ca := testregistry.NewCA(t)
	page := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "reached") })
	one, two := ca.Serve(t, page), ca.Serve(t, page)
	c := rig.NewCluster(t, bin, 1)
	c.NewWorker().Start(fmt.Sprintf(config, ca.File(), one.Host, two.Host))

	dir := t.TempDir()
	for _, agent := range []string{"first", "second"} {
		c.Yardctl("keys", "add", "--tenant", "default", "--agent", agent, "--act-for-users", "--out", filepath.Join(dir, agent)).WantStatus(0)
	}
	keys := filepath.Join(dir, "keys")
	testfleet.Check(t, os.WriteFile(keys, []byte("e2b_01 first\ne2b_02 second\n"), 0o600))
	start := func() string {
		return rig.Gateway(t, exec.Command(filepath.Join(bin, "gateway"), "--api-key-file", keys))
	}
	url, second := start(), start()

	for _, argv := range [][]string{{"node_modules/.bin/tsc"}, {"node", "--test", "--test-force-exit", "--test-reporter=spec", "node_modules/.driver/sdk.test.mjs"}} {
		cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
		cmd.Env = []string{
			"PATH=" + os.Getenv("PATH"), "E2B_API_URL=" + url, "E2B_SANDBOX_URL=" + url, "E2B_DOMAIN=localhost", "E2B_API_KEY=e2b_01",
			"OTHER_AGENTS_KEY=e2b_02", "SECOND_GATEWAY=" + second, "ORIGIN_ONE=" + one.Host, "ORIGIN_TWO=" + two.Host,
		}
		output, err := cmd.CombinedOutput()
		if t.Logf("%s\n%s", cmd, output); err != nil {
			t.Fatal(err)
		}
	}
}
