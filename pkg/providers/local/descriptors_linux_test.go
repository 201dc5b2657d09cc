package local

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testids"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Until its exec a job is a copy of the guest, so /proc/self/exe is the host's file.
func TestGuest_ProgramCannotBeChangedOnTheHost(t *testing.T) {
	t.Parallel()
	settings := withOwnGuest(t, hosttest.Settings(t))
	must(t, os.Chmod(settings.Guest, 0o700)) // so that a root worker lends it too
	p := hosttest.Provider(t, New, settings)
	wantProgramReadOnly(t, hosttest.Open(t, p, providers.Ref{}))
	wantProgramReadOnly(t, openInSpare(t, p, settings, ""))
}

func wantProgramReadOnly(t *testing.T, box hosttest.Box) {
	t.Helper()
	lasting := hosttest.Job(wire.ExecutionRequest{Op: wire.OpRun, Argv: []string{"/proc/self/exe", "witness", "8080"}, Background: true})
	started := make(chan int, 1)
	lasting.ID, lasting.Started = "lasting", func(pid int) { started <- pid }
	go func() { _, _ = box.Run(t.Context(), lasting) }()
	box.Want(fmt.Sprintf("test -e /proc/%d/exe && ! chmod 777 /proc/%[1]d/exe", <-started), "")
}

func TestGuest_CgroupLeadsToNothingOfTheHost(t *testing.T) {
	t.Parallel()
	p, _, _ := providerInLeaves(t)
	box := hosttest.Open(t, p, providers.Ref{})
	box.Want("grep -c '^0::.*/guest$' /proc/1/cgroup", "1\n")
	box.Want("grep -c '^0::.*/jobs$' /proc/self/cgroup", "1\n")
	hosts := testids.Install(t, testids.Dir(t), "/bin/true")
	must(t, os.Chmod(filepath.Dir(hosts), 0o755))
	for fd := range 24 {
		path := fmt.Sprintf("/proc/self/fd/%d%s%s", fd, strings.Repeat("/..", 8), hosts)
		if o := box.Do(hosttest.Job(wire.ExecutionRequest{Op: wire.OpRun, Argv: []string{path}})); o.Status == wire.StatusCompleted && o.Code == 0 {
			t.Errorf("%s ran", path)
		}
	}
}
