package rig

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
)

// Wipe has every server lose its disk, and start again.
func (c *Cluster) Wipe() {
	c.t.Helper()
	for i := range c.servers {
		c.Kill(i)
	}
	for i := range c.servers {
		testfleet.Check(c.t, os.RemoveAll(filepath.Join(c.Folder(i), "data")))
		c.Start(i)
	}
}

// RootSecret returns the path of the fleet's.
func (c *Cluster) RootSecret() string { return filepath.Join(c.Dir, "root.secret") }

// WorkerCredentials returns the path of those that the fleet's workers use.
func (c *Cluster) WorkerCredentials() string { return filepath.Join(c.Dir, "worker", "worker.creds") }

// Replan runs `yardctl init --root-secret` for a cluster at these addresses, each for clients and for peers. It starts nothing.
func (c *Cluster) Replan(addresses ...[2]string) *Cluster {
	c.t.Helper()
	return c.ReplanWith(nil, addresses...)
}

// ReplanWith is Replan with further flags.
func (c *Cluster) ReplanWith(flags []string, addresses ...[2]string) *Cluster {
	c.t.Helper()
	next := &Cluster{Dir: filepath.Join(c.t.TempDir(), "fleet"), Bin: c.Bin, t: c.t, servers: make([]*exec.Cmd, len(addresses))}
	args := append([]string{"init", next.Dir, "--root-secret", c.RootSecret()}, flags...)
	for _, a := range addresses {
		next.addresses, args = append(next.addresses, a[0]), append(args, "--url", "tls://"+a[0], "--route", a[1])
	}
	c.Yardctl(args...).WantStatus(0)
	c.t.Cleanup(func() {
		for i := range addresses {
			next.Kill(i)
		}
	})
	return next
}

// TakeOver stops a server of an earlier plan, and starts this one's on its data.
func (c *Cluster) TakeOver(old *Cluster, server int) {
	c.t.Helper()
	old.Kill(server)
	testfleet.Check(c.t, os.Rename(filepath.Join(old.Folder(server), "data"), filepath.Join(c.Folder(server), "data")))
	c.Start(server)
}
