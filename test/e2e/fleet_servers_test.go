package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestServers_AClusterDoesNotStartOnALoneServersData(t *testing.T) {
	t.Parallel()
	lone := rig.NewCluster(t, binDir, 1)
	lone.Yardctl("tenants", "add", "globex").WantStatus(0)
	lone.Kill(0)
	three := rig.InitCluster(t, binDir, 3, "--root-secret", lone.RootSecret())
	data := func(c *rig.Cluster) string { return filepath.Join(c.Folder(0), "data") }
	check(t, os.Rename(data(lone), data(three)))
	program, err := rig.NATSServer()
	check(t, err)
	cmd := exec.Command(program, "-c", "nats.conf")
	cmd.Dir = three.Folder(0)
	providertest.Start(t, cmd).Wait().WantStatus(1).WantInStderr("data/jetstream: is a directory")

	check(t, os.Rename(data(three), data(lone)))
	lone.Start(0)
	lone.Yardctl("tenants", "list").WantInStdout("globex")
}

func TestServers_OneThatDoesNotSyncIsRefusedByName(t *testing.T) {
	t.Parallel()
	c := rig.InitCluster(t, binDir, 1)
	writeFile(t, c.Folder(0), "nats.conf", strings.Replace(readFile(t, c.Folder(0), "nats.conf"), "sync_interval: always", "", 1))
	c.Start(0)
	const why = "nats-0 lacks `sync_interval: always`"
	c.Yardctl("status", "--check").WantStatus(1).WantInStdout(why)
	cmd := exec.Command(filepath.Join(binDir, "worker"), "run", "--config", filepath.Join(c.Dir, "worker", "config.yaml"))
	cmd.Env = []string{"SANDYARD_HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH")}
	providertest.Start(t, cmd).Wait().WantStatus(1).WantInStderr(why)
}
