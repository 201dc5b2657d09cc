package local

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/cgroup"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Files in a running sandbox's folder.
const (
	// groupFile holds the cgroup.Group, which the next worker could not derive:
	// it may be in another cgroup itself.
	groupFile = "cgroup.json"
	oomFile   = "oom.json"
	// tallyFile exists if the guest polls memory. Its size is the number of kills.
	tallyFile = "memory-kills"
)

// A limiter holds a profile's sandboxes to its limits on memory, CPU and processes.
type limiter struct {
	settings providers.Settings
	mounter  mounter
	cgroups  cgroup.Host
	ids      func() layer.IDs
}

func newLimiter(settings providers.Settings, mounter mounter, ids func() layer.IDs) *limiter {
	l := &limiter{settings: settings, mounter: mounter, cgroups: cgroup.Discover(), ids: ids}
	l.cgroups.Sweep(unscopedGroup, time.Now())
	if unit := l.cgroups.Undelegated; unit != "" {
		settings.Log.Warn().Str("event", "config_warning").Msgf("the systemd unit %s is not delegated, so systemd may lift the sandboxes' limits, "+
			"or stop the worker when a job passes memory_mb; use the units in deploy/systemd, or set Delegate=yes", unit)
	}
	return l
}

// enforcedLimits lists those that the kernel holds.
func (l *limiter) enforcedLimits() []wire.Limit {
	var limits []wire.Limit
	if l.cgroups.Has(cgroup.Memory) {
		limits = append(limits, wire.LimitMemory)
	}
	if l.cgroups.Has(cgroup.CPU) {
		limits = append(limits, wire.LimitCPU)
	}
	// RLIMIT_NPROC counts for each user, and root can be any number of them.
	if l.cgroups.Has(cgroup.Pids) || countsProcessesPerNamespace() && !l.settings.WritableRoot {
		limits = append(limits, wire.LimitPids)
	}
	return limits
}

func (l *limiter) warnOfMissingCgroups() {
	if l.settings.Limits.CPU > 0 && !l.cgroups.Has(cgroup.CPU) {
		l.settings.Log.Warn().Msg("CPU cannot be limited, since the worker has no cgroup to itself; " +
			"to give it one, start it under `systemd-run --user --scope -p Delegate=yes`, or with cgroups v1 as root")
	}
}

// countsProcessesPerNamespace reports whether RLIMIT_NPROC can bound one sandbox.
func countsProcessesPerNamespace() bool { return kernelAtLeast(5, 14) }

func kernelAtLeast(wantMajor, wantMinor int) bool {
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	return major > wantMajor || major == wantMajor && minor >= wantMinor
}

func (l *limiter) group(name string) cgroup.Group {
	return l.cgroups.Group(l.groupName(name), l.settings.Limits)
}

// groupName is one that no other worker's sandbox has.
func (l *limiter) groupName(name string) string {
	hash := wire.NewContentHash()
	fmt.Fprintf(hash, "%q %q", l.settings.Owner, l.settings.StateDir)
	return fmt.Sprintf("sandyard-%x-%.32s", hash.Sum(nil)[:6], name)
}

// limit records the sandbox's cgroup before it makes it, so that a crash leaks none.
func (l *limiter) limit(place host.Place, launch *host.Launch) error {
	if limit := l.settings.Limits.MemoryMB; limit > 0 && !l.cgroups.Has(cgroup.Memory) {
		tally, err := os.OpenFile(filepath.Join(place.Run, tallyFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		launch.Config.PolledMemoryMB, launch.Config.MemoryTally = limit, launch.Pass(tally)
	}
	group := l.group(place.Scope.String())
	if _, _, unified := group.Leaves(); unified {
		l.planLimits(launch)
		l.leaves(launch.Config.Plan).prepare(place, launch)
		return nil
	}
	if err := place.Store(groupFile, group); err != nil {
		return err
	}
	return l.join(group, launch)
}

// shownLimits has memory however that is held, since a runtime sizes its heap by it.
func (l *limiter) shownLimits() confine.ShownLimits {
	limits := l.settings.Limits
	if !l.cgroups.Has(cgroup.CPU) {
		limits.CPU = 0
	}
	if limits.MemoryMB == 0 && limits.CPU == 0 {
		return confine.ShownLimits{}
	}
	return confine.ShownLimits{Hierarchy: cgroup.UnifiedMount(), Files: cgroup.Describe(limits)}
}

func (l *limiter) planLimits(launch *host.Launch) {
	pids, plan := l.settings.Limits.Pids, launch.Config.Plan
	launch.Config.Pids, plan.Shown = pids, l.shownLimits()
	if !l.cgroups.Has(cgroup.Pids) && countsProcessesPerNamespace() {
		plan.Processes = pids
	}
}

func (l *limiter) leaves(plan *confine.Plan) leaves {
	limits, guestUID := l.settings.Limits, l.mounter.user.uid
	if plan.Root != nil && plan.Root.Writable && l.mounter.user.dedicated {
		guestUID, _ = l.ids().Host(0)
	}
	create := func(group cgroup.Group) error {
		if err := group.Create(limits, guestUID); err != nil {
			return fmt.Errorf("make a cgroup: %w", err)
		}
		return nil
	}
	return leaves{kind: fmt.Sprint(l.group(""), limits, guestUID), group: l.group, create: create, mounter: l.mounter}
}

// join makes a cgroup, and has the guest start its jobs there.
func (l *limiter) join(group cgroup.Group, launch *host.Launch) error {
	l.planLimits(launch)
	plan := launch.Config.Plan
	leaves := l.leaves(plan)
	if err := leaves.create(group); err != nil {
		return err
	}
	if _, _, unified := group.Leaves(); unified {
		return leaves.join(group, launch)
	}
	for _, path := range group.TasksFiles() {
		tasks, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		plan.CgroupTasks = append(plan.CgroupTasks, launch.Pass(tasks))
	}
	return nil
}

func (l *limiter) Release(ctx context.Context, place host.Place) error {
	var group cgroup.Group
	if place.Load(groupFile, &group) != nil || group.Dirs == nil {
		group = l.group(place.Scope.String()) // in case the record was deleted
	}
	return group.Remove(ctx)
}

// Observer blames memory kills on the first job to end after them. It stores
// the blame, so that a worker which collects that job again says the same.
func (*limiter) Observer(place host.Place) func(uint64) []wire.Notice {
	var group cgroup.Group
	_ = place.Load(groupFile, &group) // at worst a notice is missing
	countKills := group.OOMKills
	if group.Dirs[cgroup.Memory] == "" {
		countKills = func() int64 { return sizeOf(filepath.Join(place.Run, tallyFile)) }
	}
	var blamed struct {
		Kills int64  `json:"kills"`
		Seq   uint64 `json:"seq"`
	}
	_ = place.Load(oomFile, &blamed) // at worst the notice is given once more
	var mu sync.Mutex
	return func(seq uint64) []wire.Notice {
		mu.Lock()
		defer mu.Unlock()
		if kills := countKills(); kills > blamed.Kills {
			blamed.Kills, blamed.Seq = kills, seq
			_ = place.Store(oomFile, blamed) // likewise
		}
		if blamed.Kills == 0 || blamed.Seq != seq {
			return nil
		}
		return []wire.Notice{sandbox.OutOfMemory(group.MemoryMB)}
	}
}

// sizeOf takes a missing file for an empty one.
func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
