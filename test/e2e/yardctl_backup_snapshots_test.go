package e2e

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestBackup_HasSnapshotsAndTheForksThatNeedThem(t *testing.T) {
	t.Parallel()
	c, dir := rig.NewCluster(t, binDir, 1), t.TempDir()
	backup := filepath.Join(dir, "backup")
	submit := func(args ...string) providertest.Outcome {
		t.Helper()
		return rig.Start(t, c.Agent(), filepath.Join(binDir, "submit"), args...).Wait()
	}
	w := c.NewWorker().Start(fleetPlainConfig)
	submit("run", "--session", "a", "--", "sh", "-c", "echo kept >file").WantStatus(0)
	for _, name := range []string{"kept", "removed", "forked"} {
		submit("snapshot", "create", "--session", "a", "--name", name).WantStatus(0)
	}
	submit("fork", "--name", "parent", "a", "fork").WantStatus(0)
	submit("snapshot", "rm", "parent").WantStatus(0)
	c.Yardctl("backup", backup).WantStatus(0)
	submit("snapshot", "rm", "removed").WantStatus(0)

	js, err := jetstream.New(c.NATS())
	check(t, err)
	blobs, err := js.Stream(t.Context(), "SY_BLOBS")
	check(t, err)
	check(t, blobs.Purge(t.Context()))
	if got := c.Yardctl("backup", filepath.Join(dir, "lacking")); got.Status == 0 || !strings.Contains(got.Stderr, "lacks these snapshots") {
		t.Errorf("a back-up of damaged snapshots says: %s%s", got.Stdout, got.Stderr)
	}
	c.Yardctl("restore", filepath.Join(dir, "lacking")).WantStatus(0)
	c.Yardctl("restore", backup).WantStatus(0)
	c.Yardctl("backup", filepath.Join(dir, "mended")).WantStatus(0)
	if got := submit("snapshot", "list").Stdout; !strings.Contains(got, "kept") || strings.Contains(got, "removed") {
		t.Errorf("after a restore over the running fleet, the snapshots are:\n%s", got)
	}

	_, err = js.Publish(t.Context(), "sy.snap.default.record.ada.damaged", []byte("junk"))
	check(t, err)
	c.Yardctl("tenants", "mend", "default").WantStatus(1).WantInStdout("record.ada.damaged")
	c.Yardctl("tenants", "mend", "default", "--force").WantStatus(0)
	c.Yardctl("tenants", "mend", "default").Want(0, "")

	w.Signal(syscall.SIGTERM)
	c.Wipe()
	c.Yardctl("restore", backup).WantStatus(0)
	c.NewWorker().Start(fleetPlainConfig)
	for _, args := range [][]string{{"--session", "fork"}, {"--session", "b", "--from", "kept"}} {
		if got := submit(append(append([]string{"run"}, args...), "--", "cat", "file")...); got.Stdout != "kept\n" {
			t.Errorf("%v on empty servers and a new node: %q, %s", args, got.Stdout, got.Stderr)
		}
	}
	if got := c.Yardctl("status", "--json").Stdout; !strings.Contains(got, `"snapshots":3`) {
		t.Errorf("the status does not count three snapshots: %s", got)
	}
}
