//go:build sdk

package hosted

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestConformance_Daytona(t *testing.T) {
	t.Parallel()
	fake := newFakeDaytona(t, 23, 17)
	fake.enforces.Store(true)
	freeze := func(_ *testing.T, id string) {
		fake.mu.Lock()
		defer fake.mu.Unlock()
		fake.sandboxes[id].frozen = true
	}
	backend := daytonaAt(fake.URL+"/api", apiKey).backend(t, "workspace: workspace\nnetwork_enforced: true", freeze, "DAYTONA_API_KEY="+apiKey)
	backend.Claims.Enforces = []wire.Limit{wire.LimitNetwork}
	providertest.Run(t, backend)
}

func TestConformance_SSM(t *testing.T) {
	t.Parallel()
	fake := newFakeSSM(t, 23, 17)
	providertest.Run(t, providertest.Backend{Bin: bin(t), Type: "ec2_ssm", AttachTo: instanceID, Block: "endpoint: " + fake.URL, Env: awsEnv})
}

func TestDaytonaFake_ServesTheOfficialSDK(t *testing.T) {
	t.Parallel()
	driver := exec.CommandContext(t.Context(), "node", "sdk/driver.mjs")
	driver.Env = []string{"DAYTONA_API_URL=" + newFakeDaytona(t, 0, 0).URL + "/api", "DAYTONA_API_KEY=" + apiKey, "DAYTONA_TARGET=here"}
	providertest.Start(t, driver).Wait().Want(0, "done\n")
}

// onDaytona returns a fleet whose default profile has this policy.
func onDaytona(t *testing.T, fake *fakeDaytona, policy string) *providertest.Fleet {
	fake.enforces.Store(true)
	return providertest.NewFleet(t, bin(t), fmt.Sprintf("profiles: {default: {type: daytona, policy: %s, daytona: {api_url: '%s/api', workspace: workspace, "+
		"network_enforced: true, package_registries: {python: 'https://mirror.test/simple'}}}}", policy, fake.URL), "DAYTONA_API_KEY="+apiKey)
}

func TestPackageRulesFailClosed(t *testing.T) {
	t.Parallel()
	fleet := onDaytona(t, newFakeDaytona(t, 0, 0), "{network_egress: allowlist, network_allow: [registries], package_install: {deny: [evil]}}")
	fleet.Submit(t, "run", "--", "true").WantStatus(125).WantInStderr("policy_unenforceable", "package rules")
}

func TestDownloadOnlyHostsFailClosed(t *testing.T) {
	t.Parallel()
	for _, group := range []string{"registries", "github"} {
		fleet := onDaytona(t, newFakeDaytona(t, 0, 0), "{network_egress: allowlist, network_allow: ["+group+"], package_install: {}}")
		fleet.Submit(t, "run", "--", "true").WantStatus(125).WantInStderr("policy_unenforceable", "download-only")
	}
}

func TestFilesWorkUnderAnAllowListAndTheKeyStaysOut(t *testing.T) {
	t.Parallel()
	fake := newFakeDaytona(t, 0, 0)
	fleet := onDaytona(t, fake, "{network_egress: allowlist, network_allow: [registries, mirror.test, a.test], package_install: {}}")
	up, down := t.TempDir(), t.TempDir()
	check(t, errors.Join(os.Mkdir(up+"/sub", 0o755), os.WriteFile(up+"/sub/é f", []byte("text"), 0o750)))
	for _, args := range [][]string{{"put", up, "a"}, {"put", up, "a"}, {"mv", "a", "b/c"}, {"mkdir", "b/c/empty"}, {"get", "b/c", down}} {
		fleet.Submit(t, args...).WantStatus(0)
	}
	if got, err := os.ReadFile(down + "/sub/é f"); string(got) != "text" {
		t.Errorf("%q came back (%v)", got, err)
	}
	fleet.Submit(t, "ls", "b/c").WantStatus(0).WantInStdout("empty", "sub")
	fleet.Submit(t, "stat", "--json", "b/c/sub/é f").WantStatus(0).WantInStdout("0750")
	fleet.Submit(t, "put", "--delete", up, "b/c").WantStatus(125).WantInStderr("capability_unsupported")
	fleet.Submit(t, "rm", "b/c/empty").WantStatus(0)
	fleet.Submit(t, "mkdir", "b/c/excluded").WantStatus(0)
	fleet.Submit(t, "get", "--delete", "--exclude", "excluded", "b/c", down).WantStatus(0)
	if left, err := os.ReadDir(down); len(left) != 1 || left[0].Name() != "sub" {
		t.Errorf("the get left %v (%v), want only sub", left, err)
	}
	fleet.Submit(t, "rm", "b").WantStatus(0)
	fleet.Submit(t, "stat", "b").WantStatus(125).WantInStderr("not_found")

	if got := fake.all()[0].DomainAllowList; got != "a.test,mirror.test" {
		t.Errorf("the allow list is %q", got)
	}
	if env := fleet.Submit(t, "run", "--", "env").WantStatus(0).Stdout; strings.Contains(env+fmt.Sprint(fleet.Log(t, "")), apiKey) {
		t.Error("the key is in the sandbox or in the log")
	}
}
