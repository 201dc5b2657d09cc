//go:build upgrade

package upgrade

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

// A tally has one session count its jobs in a file, each sent by a process of its own.
type tally struct {
	done atomic.Int64
}

func (y *tally) run(ctx context.Context, t *testing.T, bin, credentials, home, session string) {
	for ctx.Err() == nil {
		cmd := exec.Command(filepath.Join(bin, "submit"), "run", "--session", session, "--", "echo >> tally; sleep 0.2; wc -l < tally")
		cmd.Env = []string{"SANDYARD_CREDS=" + credentials, "SANDYARD_HOME=" + home}
		var stderr strings.Builder
		cmd.Stderr = &stderr
		output, err := cmd.Output()
		if want := fmt.Sprintln(y.done.Load() + 1); err != nil || string(output) != want {
			t.Errorf("the session %s got %q, %v and %s; want %q", session, output, err, &stderr, want)
			return
		}
		y.done.Add(1)
	}
}

// TestReleasedFleet_MovesToKeysOfItsOwnWhileItServes follows docs/keys.md.
func TestReleasedFleet_MovesToKeysOfItsOwnWhileItServes(t *testing.T) {
	t.Parallel()
	const config = "profiles: {default: {}}"
	cluster := rig.NewCluster(t, releasedDir, 1, "--operator", "operator", "--operator", "absent")
	shared, files := filepath.Join(cluster.Dir, "worker", "worker.creds"), []string{filepath.Join(t.TempDir(), "creds"), filepath.Join(t.TempDir(), "creds")}
	give := func(worker int, credentials string) {
		text, err := os.ReadFile(credentials)
		testfleet.Check(t, err)
		testfleet.Check(t, os.WriteFile(files[worker], text, 0o600))
	}
	var workers []*rig.Worker
	for i, file := range files {
		give(i, shared)
		workers = append(workers, rig.NewWorker(t, releasedDir, file).Start(config))
	}
	agent, added := releasedAgent{t, cluster.Agent()}, filepath.Join(t.TempDir(), "added.creds")
	cluster.Yardctl("keys", "add", "--tenant", "default", "--agent", "added", "--out", added).WantStatus(0)
	earlier := strings.TrimSpace(agent.submit("run", "--session", "idle", "--detach", "--", "echo earlier | tee file").WantStatus(0).Stdout)
	background := strings.TrimSpace(agent.submit("run", "--session", "busy", "--background", "--", "read line; echo $line").WantStatus(0).Stdout)

	ctx, stop := context.WithCancel(t.Context())
	var load conc.WaitGroup
	defer load.Wait()
	defer stop()
	tallies, home := make([]tally, 3), t.TempDir()
	load.Go(func() { tallies[0].run(ctx, t, releasedDir, cluster.Agent(), home, "released") })
	load.Go(func() { tallies[1].run(ctx, t, releasedDir, added, home, "added") })
	load.Go(func() { tallies[2].run(ctx, t, binDir, cluster.Agent(), home, "new") })
	advance := func() {
		t.Helper()
		for i := range tallies {
			before := tallies[i].done.Load()
			testfleet.Await(t, "more jobs", func() bool { return tallies[i].done.Load() > before+1 || t.Failed() })
		}
	}
	operator := cluster.Operator()
	yardctl := func(args ...string) providertest.Outcome {
		t.Helper()
		return rig.Start(t, operator, filepath.Join(binDir, "yardctl"), args...).Wait()
	}
	restart := func(w *rig.Worker, bin string) {
		w.Signal(syscall.SIGTERM)
		w.Bin = bin
		w.Start(config)
		advance()
	}
	advance()
	cluster.Bin = binDir
	yardctl("status", "--check").WantStatus(0).WantInStdout("upgrade the workers", "use the shared key", "yardctl workers revoke worker", "yardctl operators add")

	give(0, cluster.AddWorkerKey("first"))
	restart(workers[0], releasedDir)
	yardctl("workers", "revoke", "worker").WantStatus(1).WantInStderr("nothing was revoked", workers[0].ID())
	restart(workers[0], binDir)
	restart(workers[1], binDir)
	yardctl("status", "--check").WantStatus(0).WantInStdout("the workers " + workers[1].ID() + " use the shared key")
	give(1, cluster.AddWorkerKey("second"))
	restart(workers[1], binDir)

	if o := yardctl("workers", "revoke", "worker").WantStatus(0); o.Stderr != "" {
		t.Errorf("got %v\nwant no worker named", o)
	}
	advance()
	nc := cluster.NATS()
	_, err := nc.RequestWithContext(testfleet.Context(t), "sy.servers.health", nil) // which the first release's accounts lack
	testfleet.Check(t, err)
	nc.Close()
	rig.Start(t, "", "env", "SANDYARD_HOME="+t.TempDir(), "SANDYARD_CREDS="+shared, filepath.Join(binDir, "worker"), "run").
		Wait().WantStatus(1).WantInStderr("NATS refuses")

	operator = cluster.AddOperator("alice")
	yardctl("operators", "revoke", "operator", "--root-secret", cluster.RootSecret()).WantStatus(0).WantInStdout("default/agent", "default/added").WantInStderr("accounts_secret")
	yardctl("operators", "revoke", "absent", "--root-secret", cluster.RootSecret()).WantStatus(0)
	for _, name := range []string{"operator", "absent"} {
		rig.Start(t, filepath.Join(cluster.Dir, "operators", name+".creds"), filepath.Join(releasedDir, "yardctl"), "status").Wait().WantStatus(1)
	}
	advance()
	restart(workers[0], binDir)
	yardctl("status", "--check", "--json").WantStatus(0).WantInStdout(`"key_steps":[]`, `"exposed":[]`)

	for _, bin := range []string{releasedDir, binDir} {
		rig.Start(t, cluster.Agent(), filepath.Join(bin, "submit"), "result", earlier).Wait().Want(0, "earlier\n")
	}
	agent.undisturbed("earlier\n", "run", "--session", "idle", "--", "cat file")
	agent.submit("input", background, "fed").WantStatus(0)
	agent.submit("result", "--wait", background).Want(0, "fed\n")
}
