//go:build kubernetes

package kubernetes

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// startWorker runs `worker run` in a new state directory, and returns once it has joined.
func startWorker(t *testing.T, fleet *testfleet.Fleet, config string) *providertest.Process {
	home := t.TempDir()
	check(t, os.WriteFile(filepath.Join(home, "config.yaml"), []byte(config), 0o600))
	log, err := os.Create(filepath.Join(home, "log"))
	check(t, err)
	defer log.Close()
	readLog := func() string {
		text, _ := os.ReadFile(log.Name())
		return string(text)
	}
	cmd := exec.Command(filepath.Join(binDir, "worker"), "run", "--config", filepath.Join(home, "config.yaml"))
	cmd.Env, cmd.Stderr = append(os.Environ(), "SANDYARD_HOME="+home, "SANDYARD_CREDS="+fleet.Worker.Path), log
	worker := providertest.Start(t, cmd)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("a worker's log:\n%s", readLog())
		}
	})
	providertest.Eventually(t, "the worker to join", func() bool { return strings.Contains(readLog(), `"event":"ready"`) })
	return worker
}

func connect(t *testing.T, fleet *testfleet.Fleet) func(client.Action, client.Options) *client.Result {
	agent, err := client.Connect(t.Context(), client.Config{Credentials: fleet.Agent("ada").Path})
	check(t, err)
	t.Cleanup(agent.Close)
	return func(action client.Action, o client.Options) *client.Result {
		r, _ := agent.Do(testfleet.Context(t), action, o) // the result holds the error
		return r
	}
}

func TestAWorkerWithOtherStateAndSettingsCollectsAKilledWorkersJob(t *testing.T) {
	t.Parallel()
	n, fleet := newNamespace(t), testfleet.Start(t)
	first := startWorker(t, fleet, n.config(nil))
	do := connect(t, fleet)
	before := do(client.Command("true"), client.Options{})
	wantOutput(t, before, "")
	startWorker(t, fleet, n.config(keys{"connect": "exec"}, "policy: {memory_mb: 256}"))

	kill := onWrite(sync.OnceFunc(func() { first.Signal(os.Kill) }))
	r := do(client.Command("echo x >> tally; echo before; sleep 3; echo after"), client.Options{Stdout: kill})
	wantOutput(t, r, "before\nafter\n")
	if r.Worker == before.Worker {
		t.Errorf("the result is from %s, want the other worker's", r.Worker)
	}

	// Only now is the pod replaced, by one with the new limit.
	wantOutput(t, do(client.Command("cat tally"), client.Options{}), "x\n", wire.NoticeSandboxRestarted)
	if limit := n.pod(t, n.list(t, pods)[0].Name).Spec.Containers[0].Resources.Limits.Memory(); limit.String() != "256Mi" {
		t.Errorf("the pod's memory limit is %v, want 256Mi", limit)
	}
}

func TestASandboxIsDestroyedAfterItsProfileHasChangedType(t *testing.T) {
	t.Parallel()
	n, fleet := newNamespace(t), testfleet.Start(t)
	first := startWorker(t, fleet, n.config(nil))
	do := connect(t, fleet)
	wantOutput(t, do(client.Command("true"), client.Options{}), "")
	first.Signal(os.Interrupt)
	first.Wait()

	startWorker(t, fleet, "profiles: {default: {type: subprocess}}")
	wantOutput(t, do(client.Destroy(client.DestroyOptions{}), client.Options{}), "")
	n.awaitEmpty(t)
}
