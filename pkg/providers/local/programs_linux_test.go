package local

import (
	"crypto/md5"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/cgroup"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// packagedTree returns a host whose packages have shipped files in /etc, by the address of their maintainer.
func packagedTree(t *testing.T, shipped map[string][]string) string {
	names, status := []string{"var/lib/dpkg/status"}, ""
	for maintainer, files := range shipped {
		status += "Package: any\nMaintainer: Some Team <" + maintainer + ">\nConffiles:\n"
		for _, name := range files {
			status += fmt.Sprintf(" /%s %x\n", name, md5.Sum([]byte(name+"\n")))
		}
		names, status = append(names, files...), status+"\n"
	}
	root := tree(t, names...)
	must(t, os.WriteFile(root+"/var/lib/dpkg/status", []byte(status), 0o644))
	return root
}

func TestPackagedConfig_IsOnlyWhatTheDistributionShipped(t *testing.T) {
	t.Parallel()
	root := packagedTree(t, map[string][]string{
		"team@lists.debian.org": {"etc/tool/shipped", "etc/tool/edited", "etc/closed", "etc/profile", "etc/private/open"},
		"ops@example.com":       {"etc/site/token", "etc/tool/site"},
		"ops@notdebian.org":     {"etc/other/token"},
	})
	must(t, errors.Join(os.WriteFile(root+"/etc/tool/edited", []byte("password"), 0o644), os.WriteFile(root+"/etc/tool/added", nil, 0o644),
		os.Chmod(root+"/etc/closed", 0o600), os.Chmod(root+"/etc/private", 0o700)))
	copied := t.TempDir()
	top, err := copyPackagedConfig(root, copied)
	must(t, err)
	if files, _ := filepath.Glob(copied + "/*/*"); !slices.Equal(top, []string{"tool"}) || !slices.Equal(files, []string{copied + "/tool/shipped"}) {
		t.Errorf("copied %v, under the names %v; want only tool/shipped", files, top)
	}
}

func TestPackagedConfig_StaysBesideASharedFile(t *testing.T) {
	t.Parallel()
	root := packagedTree(t, map[string][]string{"team@debian.org": {"etc/tool/main", "etc/tool/sub/more", "etc/tool/sub/settings"}})
	p := hosttest.Provider(t, New, hosttest.Settings(t))
	b := p.(provider).backend
	var err error
	b.packaged.names, err = copyPackagedConfig(root, b.packaged.dir)
	must(t, err)
	view := b.latest()
	view.shares = []confine.Mount{{Source: tree(t, "edited") + "/edited", Target: "/etc/tool/sub/settings"}}
	hosttest.Open(t, p, providers.Ref{}).Want("cd /etc/tool; cat main sub/more sub/settings", "etc/tool/main\netc/tool/sub/more\nedited\n")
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
