//go:build upgrade

package upgrade

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestCredential_AnOlderWorkerFailsClosed(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	origin := ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, len(r.Header.Get("X-Key"))) }))
	without := fmt.Sprintf(`egress: {ca_file: %q}
profiles:
  default:
    policy:
      network_egress: allowlist
      network_allow: [%q]
      network_allow_private: [127.0.0.1/32]
`, ca.File(), origin.Host)
	with := without + fmt.Sprintf("      credentials: [{name: api, host: %q, header: X-Key, from: session}]\n", origin.Host)
	cluster := rig.NewCluster(t, releasedDir, 1)
	submit := func(args ...string) providertest.Outcome {
		t.Helper()
		cmd := exec.Command(filepath.Join(binDir, "submit"), args...)
		cmd.Env, cmd.Stdin = []string{"SANDYARD_CREDS=" + cluster.Agent(), "HOME=" + t.TempDir()}, strings.NewReader("a-token-of-20-bytes.")
		return providertest.Start(t, cmd).Wait()
	}
	wantSent := func(bytes string) providertest.Outcome {
		t.Helper()
		return submit("code", fmt.Sprintf("import urllib.request as u; print(u.urlopen(%q).read().decode())", origin.URL)).Want(0, bytes+"\n")
	}
	node := cluster.NewWorker()
	replace := func(bin, config string) {
		t.Helper()
		node.Signal(syscall.SIGTERM)
		node.Bin = bin
		node.Start(config)
	}

	providertest.Start(t, node.Command(with, "run")).Wait().WantStatus(1).WantInStderr("credentials")
	node.Start(without)
	submit("run", "--", "sleep 600 >/dev/null 2>&1 & echo $! >pid").WantStatus(0)
	submit("credential", "set", "api").WantStatus(125).WantInStderr("unsupported_protocol")

	// The sandbox that the release started takes a credential, and goes on running.
	replace(binDir, with)
	submit("credential", "set", "api").WantStatus(0)
	wantSent("20")
	submit("run", "--", "kill -0 $(cat pid)").WantStatus(0)

	// A worker that could not remove it does not use it.
	replace(binDir, with+"worker: {max_protocol: 7}\n")
	submit("credential", "rm", "api").WantStatus(125).WantInStderr("unsupported_protocol")
	wantSent("0").WantInStderr("cannot be opened")

	// A roll-back drops it, so it cannot come back after a destroy that the release has served.
	replace(releasedDir, without)
	wantSent("0")
	replace(binDir, with)
	wantSent("0").WantInStderr("is not set")

	// The release owns the session, although a worker that could take the value is in the fleet.
	replace(releasedDir, without)
	rig.NewWorker(t, binDir, cluster.WorkerCredentials()).Start(with)
	submit("credential", "set", "api").WantStatus(125).WantInStderr("unsupported_protocol")
	wantSent("0")
}
