package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

// filesHolding lists the files of a cluster's servers that hold a text.
func filesHolding(t *testing.T, cluster *rig.Cluster, text string) (paths []string) {
	t.Helper()
	check(t, filepath.WalkDir(cluster.Dir, func(path string, _ fs.DirEntry, _ error) error {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(text)) {
			paths = append(paths, path)
		}
		return nil
	}))
	return paths
}

func TestPurge_LeavesNothingInTheServersFiles(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t, binDir, 1)
	cluster.NewWorker().Start(fleetPlainConfig)
	cluster.Yardctl("tenants", "set", "default", "--stored", "64MiB").WantStatus(0)
	submit := func(args ...string) providertest.Outcome {
		return rig.Start(t, cluster.Agent(), filepath.Join(binDir, "submit"), args...).Wait()
	}
	agent := &rawAgent{t: t, client: cluster.Client()}
	do := func(action client.Action, o client.Options) {
		t.Helper()
		agent.wantResult(agent.start(action, o), wire.StatusCompleted, "")
	}
	wantGone := func(texts ...string) {
		t.Helper()
		for _, text := range texts {
			if paths := filesHolding(t, cluster, text); paths != nil {
				t.Errorf("%s is still in %v", text, paths)
			}
		}
	}
	neighbour := agent.start(client.Command("echo spared-output"), client.Options{Session: "neighbour"})

	o := client.Options{Session: "s"}
	do(client.Create(wire.Terms{Labels: map[string]string{"env.TOKEN": "private-label"}}, time.Hour), o)
	do(client.Command("echo private-command | tr a-z A-Z"), client.Options{Session: "s", Env: map[string]string{"TOKEN": "private-variable"}})
	do(client.WriteFile("f", []byte("private-file"), 0), o)
	do(client.Code("python", "class Big:\n def _repr_html_(self): return ('private' + '-part') * 30000\nBig()"), client.Options{Session: "s", Context: "c"})
	agent.start(client.Command("echo private-running | tr a-z A-Z; touch up; sleep 600"), client.Options{Session: "s", Background: true})
	agent.run("s", "until test -e up; do sleep 0.01; done")
	stored := []string{"private-label", "private-command", "PRIVATE-COMMAND", "private-variable", "private-file", "private-part"}
	for _, text := range stored {
		if filesHolding(t, cluster, text) == nil {
			t.Fatalf("%s was never stored", text)
		}
	}
	submit("destroy", "--purge", "s").WantStatus(0)
	wantGone(append(stored, "PRIVATE-RUNNING")...)

	for _, name := range []string{"mistyped", "mistyped", "s"} {
		submit("destroy", "--purge", name).WantStatus(125).WantInStderr("not_found")
	}
	cluster.Yardctl("sessions", "destroy", "--purge", "--session", "mistyped").WantStatus(1).WantInStderr("not_found")

	// What an earlier destroy has left, and what was trimmed from a crowded log.
	o.Session = "earlier"
	do(client.Create(wire.Terms{Labels: map[string]string{"owner": "earlier-label"}}, time.Hour), o)
	for range 12 {
		agent.run(o.Session, "# earlier-command "+strings.Repeat("x", 400_000))
	}
	do(client.Destroy(client.DestroyOptions{}), o)
	do(client.Destroy(client.DestroyOptions{Purge: true}), o)
	wantGone("earlier-label", "earlier-command")

	wantEqual(t, "another session's result", string(agent.wantResult(neighbour, wire.StatusCompleted, "").Stdout), "spared-output\n")
}
