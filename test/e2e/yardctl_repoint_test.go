package e2e

import (
	"os"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/test/rig"
)

// Under the shipped units, root repoints files that only a service's user may read.
func TestRepoint_KeepsAFilesOwnerAndMode(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, binDir, 1)
	uid, gid := os.Geteuid(), os.Getegid()
	if uid == 0 {
		uid, gid = 1234, 4321
	}
	check(t, os.Chown(c.Agent(), uid, gid))
	check(t, os.Chmod(c.Agent(), 0o400))
	c.Yardctl("repoint", c.Agent()).WantStatus(0)
	info, err := os.Stat(c.Agent())
	check(t, err)
	owner, _ := info.Sys().(*syscall.Stat_t)
	wantEqual(t, "the owner, the group and the mode", [3]int{int(owner.Uid), int(owner.Gid), int(info.Mode())}, [3]int{uid, gid, 0o400})
}
