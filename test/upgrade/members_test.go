//go:build upgrade

package upgrade

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestMembers_AreAddedToARunningReleasedFleet(t *testing.T) {
	t.Parallel()
	c, dir := rig.NewCluster(t, releasedDir, 1), t.TempDir()
	run := func(credentials, program string, args ...string) providertest.Outcome {
		return rig.Start(t, credentials, filepath.Join(binDir, program), args...).Wait()
	}
	kept, ended, added, backup := filepath.Join(dir, "kept"), filepath.Join(dir, "ended"), filepath.Join(dir, "added"), filepath.Join(dir, "backup")
	c.NewWorker().Start("profiles: {default: {}}")
	c.Yardctl("tenants", "add", "globex").WantStatus(0)
	c.Yardctl("keys", "add", "--tenant", "globex", "--agent", "kept", "--out", kept).WantStatus(0)
	c.Yardctl("keys", "add", "--tenant", "globex", "--agent", "ended", "--out", ended).WantStatus(0)

	c.Bin = binDir
	c.Yardctl("workers", "list", "--json").WantInStdout(`"name":"worker"`, `"revoked":false`)
	c.Yardctl("backup", backup).WantStatus(0)
	alice := c.AddOperator("alice")
	rig.NewWorker(t, binDir, c.AddWorkerKey("gpu")).Start("profiles: {default: {}}")
	run(alice, "yardctl", "keys", "add", "--tenant", "globex", "--agent", "added", "--out", added).WantStatus(0)
	run(alice, "yardctl", "keys", "revoke", "--tenant", "globex", "--agent", "ended").WantStatus(0)
	run(ended, "submit", "profiles").WantStatus(125).WantInStderr("NATS refuses")
	for _, agent := range []string{c.Agent(), kept, added} {
		rig.Start(t, agent, filepath.Join(releasedDir, "submit"), "run", "echo ran").Wait().Want(0, "ran\n")
	}

	// New files keep the shared key, and can restore that release's agents.
	address, _ := c.Addresses(0)
	next := c.Replan([2]string{address, rig.FreeAddress()})
	c.Kill(0)
	next.Start(0)
	next.Yardctl("repoint", alice, kept).WantStatus(0)
	run(alice, "yardctl", "restore", backup).WantStatus(1).WantInStderr("init --root-secret")
	next.Yardctl("restore", backup).WantStatus(0)
	next.NewWorker().Start("profiles: {default: {}}")
	run(kept, "submit", "run", "--session", "later", "echo back").Want(0, "back\n")
	if listed := next.Yardctl("workers", "list").WantInStdout("worker ").Stdout; strings.Contains(listed, "revoked") {
		t.Errorf("a key is revoked:\n%s", listed)
	}
}

func TestLocalFleet_EndsTheSharedKeyAfterEachRollBack(t *testing.T) {
	t.Parallel()
	for name, beganNew := range map[string]bool{"a released fleet": false, "a new fleet": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := providertest.NewFleet(t, binDir, "")
			released := func(program string, args ...string) providertest.Outcome {
				return providertest.Start(t, releasedCommand(f, program, args...)).Wait()
			}
			if beganNew {
				f.Submit(t, "run", "true").WantStatus(0)
				f.Worker(t, "stop").WantStatus(0)
			}
			for _, c := range []struct{ id, want string }{{"a", "a\n"}, {"b", "a b\n"}} {
				command := "echo " + c.id + " >> ledger; xargs < ledger"
				released("submit", "run", "--id", c.id, command).Want(0, c.want)
				released("worker", "stop").WantStatus(0)
				for range 2 {
					f.Submit(t, "run", "--id", c.id, command).Want(0, c.want)
					f.Submit(t, "run", "xargs < ledger").Want(0, c.want)
					providertest.Start(t, f.Command("yardctl", "status", "--check", "--json")).Wait().WantStatus(0).WantInStdout(`"key_steps":[]`, `"exposed":[]`)
					providertest.Start(t, f.Command("yardctl", "workers", "revoke", "default")).Wait().WantStatus(1).WantInStderr("own worker")
					f.Worker(t, "stop").WantStatus(0)
				}
			}
		})
	}
}
