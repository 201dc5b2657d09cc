package local

import (
	"crypto/md5"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/cgroup"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestPackagedConfig_IsOnlyWhatPackagesShipped(t *testing.T) {
	t.Parallel()
	names := []string{"etc/tool/shipped", "etc/tool/edited", "etc/closed", "etc/profile"}
	root, copied, status := tree(t, append(names, "etc/tool/added", "var/lib/dpkg/status")...), t.TempDir(), "Conffiles:\n"
	for _, name := range names {
		status += fmt.Sprintf(" /%s %x\n", name, md5.Sum([]byte(name+"\n")))
	}
	must(t, errors.Join(os.WriteFile(root+"/var/lib/dpkg/status", []byte(status), 0o644),
		os.WriteFile(root+"/etc/tool/edited", []byte("password"), 0o644), os.Chmod(root+"/etc/closed", 0o600)))
	top, err := copyPackagedConfig(root, copied)
	must(t, err)
	if files, _ := filepath.Glob(copied + "/*/*"); !slices.Equal(top, []string{"tool"}) || !slices.Equal(files, []string{copied + "/tool/shipped"}) {
		t.Errorf("copied %v, under the names %v; want only tool/shipped", files, top)
	}
}

func TestSandbox_HasWhatProgramsExpectOfASystem(t *testing.T) {
	t.Parallel()
	box := open(t, hosttest.Settings(t))
	box.Want("lscpu | grep -c '^CPU(s):'; touch /var/run/postgresql/socket /run/lock/f /run/f", "1\n")
	if _, err := os.Stat("/etc/maven/m2.conf"); err == nil {
		box.Want("mvn -B -v | grep -c 'Apache Maven'", "1\n")
	}
}

func TestLimits_AreWhereRuntimesLook(t *testing.T) {
	t.Parallel()
	if cgroup.UnifiedMount() == "" {
		t.Skip("the host has no cgroups of version 2")
	}
	box := open(t, limited(t))
	box.Want(`cd /sys/fs/cgroup; cat memory.max .$(sed -n s/^0:://p /proc/self/cgroup)/memory.max; ! touch memory.max && test ! -e cgroup.procs`, "134217728\n134217728\n")
	if box.Do(hosttest.Command("command -v java")).Code == 0 {
		box.Want(`java -XX:+PrintFlagsFinal -version | awk '$2 == "MaxHeapSize" { print $4 <= 128 * 2^20 }'`, "1\n")
	}
	if box.Do(hosttest.Command("node -e 'process.constrainedMemory()'")).Code == 0 {
		box.Want("node -p 'process.constrainedMemory()'", "134217728\n")
	}
}

func TestNamespaces_AreRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	box := open(t, hosttest.Settings(t))
	if o := box.Do(hosttest.Command("unshare --user true")); o.Code == 0 || len(o.Notices) != 1 || o.Notices[0].Code != wire.NoticeNamespacesDenied {
		t.Errorf("unshare: %v, want it to fail with the notice %s", o, wire.NoticeNamespacesDenied)
	}
	if o := box.Do(hosttest.Command("echo full > /dev/full")); o.Notices != nil {
		t.Errorf("a full device: %v, want no notice", o)
	}
}
