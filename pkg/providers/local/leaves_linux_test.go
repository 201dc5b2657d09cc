package local

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/cgroup"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// inLeaves gives sandboxes version 2 cgroups that have no controller, which a host with version 1 can give too.
type inLeaves struct {
	backend
	parent string
}

func (b inLeaves) Prepare(place host.Place, launch *host.Launch) error {
	err := b.backend.Prepare(place, launch)
	v2 := b.leaves(launch.Config.Plan)
	v2.group = func(name string) cgroup.Group {
		return cgroup.Group{Unified: true, Dirs: map[cgroup.Controller]string{cgroup.Pids: filepath.Join(b.parent, name)}}
	}
	v2.create = func(group cgroup.Group) error {
		guest, jobs, _ := group.Leaves()
		return errors.Join(os.MkdirAll(guest, 0o755), os.Mkdir(jobs, 0o755),
			os.Chown(filepath.Dir(jobs)+"/cgroup.procs", v2.mounter.user.uid, -1), os.Chown(jobs+"/cgroup.procs", v2.mounter.user.uid, -1))
	}
	v2.prepare(place, launch)
	return err
}

// providerInLeaves also returns a function that lists the cgroups that it has made.
func providerInLeaves(t *testing.T) (providers.Provider, providers.Settings, func() []string) {
	parent := filepath.Join(cgroup.UnifiedMount(), "sandyard-test-"+rand.Text())
	if os.Geteuid() != 0 || cgroup.UnifiedMount() == "" || os.Mkdir(parent, 0o755) != nil {
		if os.Geteuid() == 0 && os.Getenv("CI") == "true" {
			t.Fatal("cannot make a cgroup of version 2")
		}
		t.Skip("it takes root, and cgroups of version 2")
	}
	settings := withOwnGuest(t, hosttest.Settings(t))
	t.Cleanup(func() {
		hosttest.Eventually(t, "every cgroup to go, the unused spare's too", func() bool { return syscall.Rmdir(parent) == nil })
	})
	b := hosttest.Provider(t, New, settings).(provider).backend
	return host.New(b.limiter.settings, wire.Capabilities{}, inLeaves{b, parent}), settings, func() (names []string) {
		entries, _ := os.ReadDir(parent)
		for _, entry := range entries {
			if entry.IsDir() {
				names = append(names, entry.Name())
			}
		}
		return names
	}
}

func TestSpare_BringsItsVersionTwoCgroup(t *testing.T) {
	t.Parallel()
	p, settings, groups := providerInLeaves(t)
	wantOwnGroup := func(box hosttest.Box) string {
		t.Helper()
		name := filepath.Base(groupOf(t, settings, box).Dirs[cgroup.Pids])
		box.Want("grep -h ^0:: /proc/1/cgroup /proc/self/cgroup | grep -o '[^/]*/[^/]*$'", name+"/guest\n"+name+"/jobs\n")
		return name
	}
	box := openInSpare(t, p, settings, "")
	name := wantOwnGroup(box)

	must(t, syscall.Kill(awaitSpare(t, settings).Pid, syscall.SIGKILL))
	if next := wantOwnGroup(hosttest.Open(t, p, newRef(""))); next == name {
		t.Errorf("two sandboxes are in the cgroup %s", name)
	}
	must(t, p.Stop(t.Context(), box.Info().Handle))
	if slices.Contains(groups(), name) {
		t.Errorf("the cgroup %s has outlasted its sandbox", name)
	}
}

func TestUnscopedGroup_MatchesNoSandboxsOwnName(t *testing.T) {
	t.Parallel()
	b := &limiter{}
	for name, want := range map[string]bool{rand.Text(): true, newRef("").Scope.String(): false, "22222222222222222222222222222222": false} {
		if got := unscopedGroup.MatchString(b.groupName(name)); got != want {
			t.Errorf("%s matches: %v, want %v", b.groupName(name), got, want)
		}
	}
}
