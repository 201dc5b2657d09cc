package capacity

import (
	"context"
	"math"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/worker/event"
)

const (
	// Memory is read every quickestReading, or less often if a reading is slow.
	quickestReading, slowestReading = 500 * time.Millisecond, 5 * time.Second
	// exactAbove is the size of a process from which it pays to find out how much of that it shares with others.
	exactAbove = 16 << 20
)

// A MemoryWatch tells a SandboxLimiter what the host's awake sandboxes use of worker.memory_mb. It does nothing on a host with no /proc.
type MemoryWatch struct {
	// BudgetMB is zero for 80% of the host's memory, or of the container's limit if that is less.
	BudgetMB int64
	Limiter  *SandboxLimiter
	// Processes returns those of each sandbox, by the name of its slot. A pool's spares have no slot, and count all the same.
	Processes func() map[string][]int
	Log       zerolog.Logger

	percentUsed atomic.Int64 // of the budget or of the host's memory, whichever is more
}

// Spare is from 0, with no memory left, to 1 with half of it or more.
func (w *MemoryWatch) Spare() float64 { return min(max(float64(100-w.percentUsed.Load())/50, 0), 1) }

// Run returns when ctx ends.
func (w *MemoryWatch) Run(ctx context.Context) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return
	}
	for wasOver := false; ; {
		began := time.Now()
		used, budget := w.read(proc)
		if used > budget && !wasOver {
			w.Log.Warn().Str("event", "memory_full").Int64("used_mb", used>>20).Int64("budget_mb", budget>>20).
				Msg("the sandboxes are over worker.memory_mb; idle ones are stopped, and no other wakes until there is room")
		}
		wasOver = used > budget
		if !event.Sleep(ctx, min(max(50*time.Since(began), quickestReading), slowestReading)) {
			return
		}
	}
}

func (w *MemoryWatch) read(proc procfs.FS) (used, budget int64) {
	host, err := proc.Meminfo()
	total := bytesOf(host.MemTotalBytes)
	if err != nil || total == 0 {
		return 0, 0
	}
	budget = min(total, containerLimit()) / 5 * 4
	if w.BudgetMB > 0 {
		budget = min(w.BudgetMB, math.MaxInt32) << 20
	}
	taken := total - bytesOf(host.MemAvailableBytes)
	byName := map[string]int64{}
	if taken+bytesOf(host.SwapTotalBytes)-bytesOf(host.SwapFreeBytes) > budget/2 { // else the sandboxes cannot be near it
		for name, pids := range w.Processes() {
			for _, pid := range pids {
				byName[name] += memoryOf(proc, pid)
			}
			used += byName[name]
		}
	}
	w.Limiter.SetMemory(budget, byName)
	w.percentUsed.Store(max(100*taken/total, 100*used/budget))
	return used, budget
}

// containerLimit reads the top of the cgroups that this process sees. That has a limit only in a container,
// where it holds every process that can be counted. A lower cgroup may hold the worker without its sandboxes.
func containerLimit() int64 {
	for _, path := range []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		text, _ := os.ReadFile(path) // each version of cgroups has one of them
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && limit >= 1<<20 {
			return limit
		}
	}
	return math.MaxInt64
}

func bytesOf(field *uint64) int64 {
	if field == nil {
		return 0
	}
	return int64(*field)
}

// memoryOf leaves out cached files, which the kernel can take back. It is zero for a process that has ended.
func memoryOf(proc procfs.FS, pid int) int64 {
	p, err := proc.Proc(pid)
	if err != nil {
		return 0
	}
	status, _ := p.NewStatus()
	bytes := status.RssAnon + status.RssShmem + status.VmSwap
	if bytes > exactAbove {
		if share, err := p.ProcSMapsRollup(); err == nil {
			bytes = min(bytes, share.Pss+share.SwapPss)
		}
	}
	return int64(bytes)
}
