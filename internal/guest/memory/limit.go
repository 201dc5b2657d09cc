// Package memory holds a sandbox to its memory limit where there is no cgroup to
// do so. It runs in pid 1 of the sandbox, whose /proc shows just what counts.
package memory

import (
	"cmp"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// fastestGrowth, in bytes a second, sets the pace: the next poll comes before the rest of the limit can be used.
	fastestGrowth            = 8 << 30
	minInterval, maxInterval = 5 * time.Millisecond, 500 * time.Millisecond
	// Polls take at most one part in costShare of a core.
	costShare = 10
	// While use changes by less than steadyBytes, polls are at least one part in steadyShare of that time apart.
	steadyBytes, steadyShare = 1 << 20, 40
	// exitTimeout bounds the wait for a killed process to give its memory back.
	exitTimeout = time.Second
)

// A Limit polls the sandbox's memory and, as the kernel would, kills the largest
// process while that is over. It does not poll while the sandbox has no process.
type Limit struct {
	bytes int64
	tally *os.File
	kills atomic.Int64
	wake  chan struct{}
}

// Enforce starts a Limit that lasts as long as this process. If tally is not
// nil, its size counts the kills, which takes no room on a full disk.
func Enforce(limitMB int64, tally *os.File) *Limit {
	l := &Limit{bytes: min(limitMB, 1<<40) << 20, tally: tally, wake: make(chan struct{}, 1)}
	go l.poll()
	return l
}

// Wake says that a job or a process has started. It never blocks, and does nothing on a nil Limit.
func (l *Limit) Wake() {
	if l == nil {
		return
	}
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Kills returns how many processes have been killed.
func (l *Limit) Kills() int64 { return l.kills.Load() }

func (l *Limit) poll() {
	var used, steadyUse int64
	var cost time.Duration
	var steadySince time.Time
	for idle := true; ; {
		if idle {
			<-l.wake
			steadySince = time.Now()
		}
		untilFull := time.Duration(min(float64(l.bytes-used)/fastestGrowth, 1) * float64(time.Second))
		least := min(max(untilFull, minInterval, costShare*cost), maxInterval)
		time.Sleep(least)
		if l.awaitWake(min(time.Since(steadySince)/steadyShare, maxInterval) - least) {
			steadySince = time.Now()
		}

		began := cpuTime()
		now := measure()
		if used = l.check(now); used > l.bytes {
			l.relieve(now)
			began = cpuTime()
		}
		cost, idle = cpuTime()-began, len(now.processes) == 0
		if max(used-steadyUse, steadyUse-used) >= steadyBytes {
			steadyUse, steadySince = used, time.Now()
		}
	}
}

// awaitWake reports whether Wake has been called, or is within d.
func (l *Limit) awaitWake(d time.Duration) bool {
	select {
	case <-l.wake:
		return true
	case <-time.After(max(d, time.Microsecond)):
		return false
	}
}

// check returns the use, and takes the trouble to be exact only if that may be over the limit.
func (l *Limit) check(now usage) int64 {
	if most := now.atMost(); most <= l.bytes || now.atLeast() > l.bytes {
		return most
	}
	// Processes that fork or exit during one pass move shares about, so it takes two.
	if first := now.exact(); first <= l.bytes {
		return first
	}
	return now.exact()
}

func (l *Limit) relieve(now usage) {
	if len(now.processes) > 0 {
		l.kill(slices.MaxFunc(now.processes, func(a, b process) int { return cmp.Compare(a.size(), b.size()) }).pid)
	}
	// Segments outlast their processes, and would have every later job killed.
	if scratchBytes()+segmentBytes() > l.bytes {
		removeSegments()
	}
}

// kill counts first, so that the job's result cannot miss it.
func (l *Limit) kill(pid int) {
	kills := l.kills.Add(1)
	if l.tally != nil {
		_ = l.tally.Truncate(kills) // at worst the notice is missing
	}
	_ = unix.Kill(pid, unix.SIGKILL) // it may have ended already
	for deadline := time.Now().Add(exitTimeout); !hasExited(pid) && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

// cpuTime is used for the cost of a poll, since the time on the clock grows with the very load that is being watched.
func cpuTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t) // this clock always exists
	return time.Duration(t.Nano())
}
