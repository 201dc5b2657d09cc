package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/test/rig"
)

// workerKeys returns the names that `yardctl workers list` shows, each with a * for each of its nodes.
func workerKeys(t *testing.T, c *rig.Cluster) string {
	t.Helper()
	var names []string
	for _, row := range parse[[]struct {
		Name  string
		Nodes []string
	}](t, c.Yardctl("workers", "list", "--json").WantStatus(0).Stdout) {
		names = append(names, row.Name+strings.Repeat("*", len(row.Nodes)))
	}
	return strings.Join(names, " ")
}

func TestMembers_AddedAfterABackUpOutliveTheServers(t *testing.T) {
	t.Parallel()
	c, dir := rig.NewCluster(t, binDir, 1, "--worker", "east", "--worker", "west"), t.TempDir()
	backup, agent := filepath.Join(dir, "backup"), filepath.Join(dir, "agent")
	wantEqual(t, "the first keys", workerKeys(t, c), "east west")
	readFile(t, c.Dir, "workers", "west", "worker.creds")
	c.Yardctl("keys", "add", "--tenant", "default", "--agent", "coder", "--out", agent).WantStatus(0)
	c.Yardctl("backup", backup).WantStatus(0)

	alice := c.AddOperator("alice")
	rig.NewWorker(t, binDir, c.AddWorkerKey("gpu")).Start(fleetPlainConfig)
	wantEqual(t, "the keys", workerKeys(t, c), "east gpu* west")
	runAs(t, agent, "submit", "run", "--", "echo first").Want(0, "first\n")

	c.Wipe()
	runAs(t, alice, "yardctl", "restore", backup).WantStatus(0)
	runAs(t, agent, "submit", "run", "--", "echo second").Want(0, "second\n")
	testfleet.Await(t, "the later worker's key to be listed", func() bool { return workerKeys(t, c) == "east gpu* west" })
	runAs(t, alice, "yardctl", "operators", "list").WantInStdout("alice", "operator")
}

func TestInit_WithTheRootSecretUndoesNoPush(t *testing.T) {
	t.Parallel()
	c, added := rig.NewCluster(t, binDir, 1), filepath.Join(t.TempDir(), "added")
	alice := c.AddOperator("alice")
	runAs(t, alice, "yardctl", "keys", "add", "--tenant", "default", "--agent", "added", "--out", added).WantStatus(0)
	runAs(t, alice, "yardctl", "keys", "revoke", "--tenant", "default", "--agent", "agent").WantStatus(0)
	c.NewWorker().Start(fleetPlainConfig)

	address, _ := c.Addresses(0)
	next := c.ReplanWith([]string{"--agent", "default/agent"}, [2]string{address, rig.FreeAddress()})
	next.TakeOver(c, 0)
	runAs(t, added, "submit", "run", "--", "echo kept").Want(0, "kept\n")
	for _, revoked := range []string{c.Agent(), next.Agent()} {
		runAs(t, revoked, "submit", "profiles").WantStatus(125).WantInStderr("NATS refuses")
	}
	wantEqual(t, "the workers' keys", workerKeys(t, next), "default*")
}
