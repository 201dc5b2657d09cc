package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers"
)

const (
	cpuPeriod = 100_000 // microseconds
	minQuota  = 1_000
	maxPids   = 1 << 22

	// Under version 2 a sandbox's cgroup has these children. The kernel lets a
	// process fork into a cgroup only if it may write to their common ancestor.
	guestLeaf, jobsLeaf = "guest", "jobs"
)

// A Group is the cgroup of one sandbox's jobs. It can be stored.
type Group struct {
	// Dirs has a folder for each controller in use. Several may share one.
	Dirs    map[Controller]string `json:"dirs"`
	Unified bool                  `json:"unified"`
	// MemoryMB is the limit that it was made with.
	MemoryMB int64 `json:"memory_mb"`
}

// Group names the group that applies those of the limits that h can. It makes nothing.
func (h Host) Group(name string, limits providers.Limits) Group {
	g := Group{Dirs: map[Controller]string{}, Unified: h.unified, MemoryMB: limits.MemoryMB}
	for c, wanted := range map[Controller]bool{Memory: limits.MemoryMB > 0, CPU: limits.CPU > 0, Pids: limits.Pids > 0} {
		if wanted && h.Has(c) {
			g.Dirs[c] = filepath.Join(h.parents[c], name)
		}
	}
	return g
}

func (g Group) dirs() []string { return slices.Compact(slices.Sorted(maps.Values(g.Dirs))) }

// Create makes the group, for a guest that runs as the host's user uid.
func (g Group) Create(limits providers.Limits, uid int) error {
	for _, dir := range g.dirs() {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if g.Unified {
			if err := g.createLeaves(dir, uid); err != nil {
				return err
			}
		}
	}
	for c, dir := range g.Dirs {
		var err error
		if g.Unified {
			err = limitV2(filepath.Join(dir, jobsLeaf), c, limits)
		} else {
			err = limitV1(dir, c, limits)
		}
		if err != nil {
			return fmt.Errorf("limit %s: %w", c, err)
		}
	}
	return nil
}

func (g Group) createLeaves(dir string, uid int) error {
	var errs []error
	for c := range g.Dirs {
		errs = append(errs, write(dir, "cgroup.subtree_control", "+"+string(c)))
	}
	return errors.Join(append(errs,
		os.MkdirAll(filepath.Join(dir, guestLeaf), 0o755),
		os.MkdirAll(filepath.Join(dir, jobsLeaf), 0o755),
		os.Chown(filepath.Join(dir, "cgroup.procs"), uid, -1),
		os.Chown(filepath.Join(dir, jobsLeaf, "cgroup.procs"), uid, -1),
	)...)
}

func limitV1(dir string, c Controller, limits providers.Limits) error {
	switch c { //nolint:exhaustive // the default is right for any other
	case Memory:
		if err := write(dir, "memory.limit_in_bytes", memoryBytes(limits)); err != nil {
			return err
		}
		// A new cgroup inherits a disabled OOM killer, and its jobs would hang instead.
		if err := write(dir, "memory.oom_control", "0"); err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
		return unless(fs.ErrNotExist, write(dir, "memory.memsw.limit_in_bytes", memoryBytes(limits)))
	case CPU:
		// EINVAL says that an ancestor's quota is lower, and then that one holds.
		return errors.Join(write(dir, "cpu.cfs_period_us", strconv.Itoa(cpuPeriod)), unless(syscall.EINVAL, write(dir, "cpu.cfs_quota_us", cpuQuota(limits))))
	default:
		// One more, for the guest's forking thread.
		return write(dir, "pids.max", strconv.FormatInt(min(limits.Pids, maxPids-1)+1, 10))
	}
}

func limitV2(dir string, c Controller, limits providers.Limits) error {
	switch c { //nolint:exhaustive // the default is right for any other
	case Memory:
		return errors.Join(write(dir, "memory.max", memoryBytes(limits)), unless(fs.ErrNotExist, write(dir, "memory.swap.max", "0")))
	case CPU:
		return write(dir, "cpu.max", cpuQuota(limits)+" "+strconv.Itoa(cpuPeriod))
	default:
		return write(dir, "pids.max", strconv.FormatInt(min(limits.Pids, maxPids), 10))
	}
}

func memoryBytes(limits providers.Limits) string {
	return strconv.FormatInt(min(limits.MemoryMB, 1<<40)<<20, 10)
}

func cpuQuota(limits providers.Limits) string {
	return strconv.FormatInt(max(int64(min(limits.CPU, 1<<16)*cpuPeriod), minQuota), 10)
}

func unless(harmless, err error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// TasksFiles returns, under version 1, the files through which a thread joins g.
func (g Group) TasksFiles() []string {
	if g.Unified {
		return nil
	}
	var files []string
	for _, dir := range g.dirs() {
		files = append(files, filepath.Join(dir, "tasks"))
	}
	return files
}

// Leaves returns, under version 2, the folders to fork the guest and its jobs into.
func (g Group) Leaves() (guest, jobs string, ok bool) {
	if !g.Unified || len(g.Dirs) == 0 {
		return "", "", false
	}
	dir := g.dirs()[0]
	return filepath.Join(dir, guestLeaf), filepath.Join(dir, jobsLeaf), true
}

// OOMKills returns how many of g's processes the kernel has killed for want of memory.
func (g Group) OOMKills() int64 {
	if g.Dirs[Memory] == "" {
		return 0
	}
	file := "memory.oom_control"
	if g.Unified {
		file = filepath.Join(jobsLeaf, "memory.events")
	}
	fields := readFields(g.Dirs[Memory], file)
	if i := slices.Index(fields, "oom_kill"); i >= 0 && i+1 < len(fields) {
		kills, _ := strconv.ParseInt(fields[i+1], 10, 64)
		return kills
	}
	return 0
}

// Remove removes what there is of g, killing any process that is left in it.
func (g Group) Remove(ctx context.Context) error {
	dirs := g.dirs()
	if guest, jobs, ok := g.Leaves(); ok {
		dirs = append([]string{guest, jobs}, dirs...)
	}
	for _, dir := range dirs {
		err := syscall.Rmdir(dir)
		for ; errors.Is(err, syscall.EBUSY) && ctx.Err() == nil; err = syscall.Rmdir(dir) {
			killMembers(dir)
			time.Sleep(2 * time.Millisecond)
		}
		if unless(fs.ErrNotExist, err) != nil {
			return fmt.Errorf("remove the cgroup %s: %w", dir, err)
		}
	}
	return nil
}

func killMembers(dir string) {
	for _, member := range readFields(dir, "cgroup.procs") {
		if pid, _ := strconv.Atoi(member); pid > 0 {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}
