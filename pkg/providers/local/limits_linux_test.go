package local

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/cgroup"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// wantCgroup requires jobs to run in a cgroup of the sandbox's own, wherever this user can make one.
func wantCgroup(t *testing.T, box hosttest.Box, controller cgroup.Controller) {
	t.Helper()
	if !hosttest.HasCgroups() {
		return
	}
	got := box.OK(hosttest.Command("cat /proc/self/cgroup"))
	if !regexp.MustCompile(`(?m)^(0:|\d+:(.*,)?` + string(controller) + `(,.*)?):.*/sandyard-`).MatchString(got) {
		t.Errorf("a job has no %s cgroup of the sandbox's:\n%s", controller, got)
	}
}

// groupOf returns the cgroup that a running sandbox has recorded.
func groupOf(t *testing.T, settings providers.Settings, box hosttest.Box) (group cgroup.Group) {
	t.Helper()
	place, err := host.PlaceOf(settings.StateDir, box.Info().Handle)
	must(t, err)
	must(t, place.Load(groupFile, &group))
	return group
}

func TestLimits_MemoryIsEnforcedWithOrWithoutACgroup(t *testing.T) {
	t.Parallel()
	p := hosttest.Provider(t, New, limited(t))
	box := hosttest.Open(t, p, providers.Ref{})
	box.Want("! head -c 100M /dev/zero > /dev/shm/full", "")
	wantCgroup(t, box, cgroup.Memory)
	job := python("x = b'x' * (256 << 20)")
	if !slices.Contains(p.Capabilities().Enforces, wire.LimitMemory) {
		t.Fatal("the memory limit is not claimed")
	}
	for _, worker := range []string{"the first worker", "the next"} {
		o := box.Do(job)
		if o.Code != 137 || len(o.Notices) != 1 || o.Notices[0].Code != wire.NoticeOutOfMemory || !strings.Contains(o.Notices[0].Message, "128 MiB") {
			t.Errorf("%s got %v, want a kill and a notice with the limit", worker, o)
		}
		box = hosttest.Open(t, p, providers.Ref{Existing: true})
	}
	if o := box.Do(hosttest.Command("true")); o.Code != 0 || len(o.Notices) != 0 {
		t.Errorf("the next job: %v, want success and no notice", o)
	}
}

// fillPids keeps every free pid taken, and says so once it has.
const fillPids = `
import os, time
full = False
while True:
    try:
        if os.fork() == 0:
            time.sleep(600)
    except BlockingIOError:
        if not full:
            print(len([p for p in os.listdir("/proc") if p.isdigit()]) - 1)
        full = True
        time.sleep(0.01)
`

func TestLimits_TheGuestOutlivesAFullPidsLimit(t *testing.T) {
	t.Parallel()
	p := hosttest.Provider(t, New, limited(t))
	wantCgroup(t, hosttest.Open(t, p, providers.Ref{}), cgroup.Pids)
	first := python(fillPids)
	hosttest.Open(t, p, providers.Ref{}).Abandon(first)

	box := hosttest.Open(t, p, providers.Ref{Existing: true})
	cancel := make(chan struct{})
	close(cancel)
	first.Cancel = cancel
	o := box.Do(first)
	// Without a cgroup, a thread that the guest was just making may take a place.
	if n, _ := strconv.Atoi(strings.TrimSpace(o.Stdout)); o.Status != wire.StatusCancelled || n < 36 || n > 40 {
		t.Errorf("got %v, want about 40 processes, cancelled", o)
	}

	box.Abandon(python(fillPids))
	box = hosttest.Open(t, p, providers.Ref{Existing: true})
	for _, request := range []wire.ExecutionRequest{{Op: wire.OpRun, Command: "true"}, {Op: wire.OpStat, Path: "."}} {
		o := box.Do(hosttest.Job(request))
		if o.Status != wire.StatusRefused || o.Error.Code != wire.CodeQuotaExceeded || !strings.Contains(o.Error.Message, "limit of 40") {
			t.Errorf("%s at the limit: %v, want a refusal that names it", request.Op, o)
		}
	}
}

func TestLimits_ACancelGetsThroughAForkBomb(t *testing.T) {
	t.Parallel()
	const bomb = `
import os
print("go")
while True:
    try:
        os.fork() or os.setsid()
    except OSError:
        pass
`
	box, job := open(t, limited(t)), python(bomb)
	ctx, cancel := context.WithCancel(t.Context())
	job.Cancel, job.Stdout = ctx.Done(), hosttest.OnOutput(func() { time.AfterFunc(300*time.Millisecond, cancel) })
	if o := box.Do(job); o.Status != wire.StatusCancelled {
		t.Errorf("got %v, want cancelled", o)
	}
	hosttest.Eventually(t, "the bomb to go", func() bool {
		return len(strings.Fields(box.Do(hosttest.Command("echo /proc/[0-9]*")).Stdout)) == 2
	})
}

func TestLimits_CPUIsBoundedWhereItIsClaimed(t *testing.T) {
	t.Parallel()
	settings := hosttest.Settings(t)
	settings.Limits.CPU = 0.1
	p := hosttest.Provider(t, New, settings)
	if !slices.Contains(p.Capabilities().Enforces, wire.LimitCPU) {
		if hosttest.HasCgroups() {
			t.Fatal("the CPU limit is not claimed, though this user can make cgroups")
		}
		t.Skip("this user cannot limit CPU here, and does not claim to")
	}
	box := hosttest.Open(t, p, providers.Ref{})
	wantCgroup(t, box, cgroup.CPU)

	// A busy machine slows a job too, but only a quota throttles it.
	group := groupOf(t, settings, box)
	dir := group.Dirs[cgroup.CPU]
	if _, jobs, ok := group.Leaves(); ok {
		dir = jobs
	}
	hosttest.Eventually(t, "the quota to throttle a busy loop", func() bool {
		box.OK(python("import time\nwhile time.process_time() < 0.05: pass"))
		stat, err := os.ReadFile(filepath.Join(dir, "cpu.stat"))
		must(t, err)
		return regexp.MustCompile(`nr_throttled [1-9]`).Match(stat)
	})
}

func TestStop_RemovesTheCgroups(t *testing.T) {
	t.Parallel()
	settings := limited(t)
	p := hosttest.Provider(t, New, settings)
	box := hosttest.Open(t, p, providers.Ref{})
	box.Want("sleep 600 &", "")
	group := groupOf(t, settings, box)
	if claimed := slices.Contains(p.Capabilities().Enforces, wire.LimitCPU); claimed != (group.Dirs[cgroup.CPU] != "") {
		t.Fatalf("the CPU limit is claimed: %v, with the cgroups %v", claimed, group.Dirs)
	}
	if hosttest.HasCgroups() && len(group.Dirs) != 3 {
		t.Fatalf("the cgroups are %v, want one for each limit", group.Dirs)
	}
	must(t, hosttest.Provider(t, New, providers.Settings{StateDir: settings.StateDir, Guest: settings.Guest}).Stop(t.Context(), box.Info().Handle))
	for _, dir := range group.Dirs {
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%s is left", dir)
		}
	}
}
