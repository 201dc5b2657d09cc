package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestAProfileServesOnlyItsTenants(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, binDir, 1, "--agent", "zenith/coder", "--agent", "acme/coder")
	credential := fmt.Sprintf("network_egress: allowlist, network_allow: [git.test], credentials: [{host: git.test, basic_user: git, value_file: %q}]",
		writeFile(t, t.TempDir(), "token", "a-token-of-the-first-tenant"))
	c.NewWorker().Start(fmt.Sprintf(`
profiles:
  default: {}
  git: {policy: {%[1]s}}
  read: {policy: {fs_allow_read: [%[2]q]}}
  write: {policy: {fs_allow_write: [%[2]q]}}
  private: {policy: {network_egress: allow, network_allow_private: [127.0.0.0/8]}}
  bare: {type: subprocess}
  everyone: {tenants: ["*"], policy: {%[1]s}}
  named: {tenants: [acme, globex]}
`, credential, t.TempDir()))
	// A change to the first tenant's record does not make it a later one.
	c.Yardctl("tenants", "set", "zenith", "--running", "10").WantStatus(0)
	c.Yardctl("tenants", "add", "globex").WantStatus(0)
	c.Yardctl("status").WantInStdout("The first tenant is zenith.")
	later := filepath.Join(t.TempDir(), "later.creds")
	c.Yardctl("keys", "add", "--tenant", "globex", "--agent", "coder", "--out", later).WantStatus(0)

	for key, served := range map[string]string{
		filepath.Join(c.Dir, "agents", "zenith", "coder.creds"): "bare default everyone git private read write",
		filepath.Join(c.Dir, "agents", "acme", "coder.creds"):   "default everyone named",
		later: "default everyone named",
	} {
		var offered []string
		for _, p := range parse[[]struct{ Name string }](t, runAs(t, key, "submit", "profiles", "--json").WantStatus(0).Stdout) {
			offered = append(offered, p.Name)
		}
		wantEqual(t, "the profiles of "+key, strings.Join(offered, " "), served)
		for _, profile := range []string{"bare", "default", "everyone", "git", "named", "private", "read", "write"} {
			outcome := runAs(t, key, "submit", "run", "--profile", profile, "--", "echo ran")
			if strings.Contains(served, profile) {
				outcome.Want(0, "ran\n")
			} else {
				outcome.Want(125, "").WantInStderr("permission_denied", "`tenants`")
			}
		}
	}
	// The rig removes only local sandboxes.
	runAs(t, filepath.Join(c.Dir, "agents", "zenith", "coder.creds"), "submit", "destroy", "--profile", "bare", "default").WantStatus(0)
}

func TestAWorkerHoldsATenantToItsProfiles(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	const open = "profiles: {default: {tenants: [%s], policy: {network_egress: allowlist, network_allow: [allowed.test]}}}"
	node := fleetStartNode(t, fleet, fmt.Sprintf(open, "acme, globex"))
	other := rawConnect(t, fleet, fleet.Register(wire.GenerateKey(), wire.KeyRecord{Tenant: testfleet.OtherTenant, Name: "bob"}))
	other.run("s", "true")

	node.Signal(syscall.SIGTERM)
	node.Start(fmt.Sprintf(open, "acme"))
	for _, session := range []string{"s", "new"} { // past the agent's own guard
		rawWantRefusal(t, other.send(other.envelope("1", wire.ExecutionRequest{Op: wire.OpRun, Session: session, Command: "true"})), wire.CodePermissionDenied)
	}
	adverts, err := other.queue.Adverts(testfleet.Context(t), true)
	check(t, err)
	if seen := string(rawJSON(adverts)); strings.Contains(seen, "acme") || strings.Contains(seen, "allowed.test") {
		t.Errorf("another tenant's advert tells of the profile: %s", seen)
	}
	other.wantResult(other.start(client.Destroy(client.DestroyOptions{}), client.Options{Session: "s"}), wire.StatusCompleted, "")

	// Where only some workers serve a tenant, its sessions go to those.
	own := fleetStartNode(t, fleet, fmt.Sprintf(open, "globex"))
	for i := range 4 {
		wantEqual(t, "the worker", other.run(fmt.Sprint("placed", i), "true").Worker, own.ID())
	}
}

func TestAnEmptyVariableIsAnError(t *testing.T) {
	t.Parallel()
	for _, variable := range []string{"SANDYARD_CREDS", "SANDYARD_CONFIG", "SANDYARD_HOME"} {
		f := providertest.NewFleet(t, binDir, fleetPlainConfig)
		for program, args := range map[string][]string{
			"yardctl": {"status", "--check"}, "submit": {"run", "--", "true"},
			"gateway": {"--listen", "127.0.0.1:0", "--api-key-file", filepath.Join(t.TempDir(), "keys")},
		} {
			cmd := f.Command(program, args...)
			cmd.Env = append(cmd.Env, variable+"=", "XDG_STATE_HOME="+t.TempDir())
			outcome := providertest.Start(t, cmd).Wait().WantInStderr(variable + " is set but empty")
			if outcome.Status == 0 || f.WorkerPID() != 0 {
				t.Errorf("%s with an empty %s: %s", program, variable, outcome)
			}
		}
	}
}
