package process

import (
	"bytes"
	"errors"
	"io/fs"
	"math"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// adoptsOrphans says that all that a Supervisor starts stay its descendants.
const adoptsOrphans = true

func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id))
})

// table lists all processes. It reads the newest first, as they change fastest.
func table() ([]entry, error) {
	proc, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer proc.Close()
	names, err := proc.Readdirnames(-1)
	var all []entry
	for _, name := range slices.Backward(names) {
		if pid, err := strconv.Atoi(name); err == nil {
			if e, err := lookUp(pid); err == nil {
				all = append(all, e)
			}
		}
	}
	return all, err
}

// newestPid returns the id that our pid namespace gave out last, or zero.
func newestPid() int {
	load, _ := os.ReadFile("/proc/loadavg")
	pid, _ := strconv.Atoi(string(bytes.TrimSpace(load[bytes.LastIndexByte(load, ' ')+1:])))
	return pid
}

func lookUp(pid int) (entry, error) {
	stat, err := readProc(pid, "stat")
	if err != nil {
		return entry{}, err
	}
	// The name, in parentheses, may hold anything. Fields count from 1, as in proc(5).
	const state, parent, group, threads, started = 3, 4, 5, 20, 22
	opening, closing := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
	fields := bytes.Fields(stat[closing+1:])
	if closing <= opening || len(fields) <= started-state {
		return entry{}, unix.ESRCH
	}
	number := func(field int) int64 {
		n, _ := strconv.ParseInt(string(fields[field-state]), 10, 64)
		return n
	}
	return entry{
		pid: pid, parent: int(number(parent)), group: int(number(group)), started: number(started),
		name: string(stat[opening+1 : closing]), ended: bytes.ContainsAny(fields[0], "ZX") && number(threads) <= 1,
		suspended: string(fields[0]) == "T",
	}, nil
}

func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) }

func environmentOf(pid int) []byte {
	env, _ := readProc(pid, "environ")
	return env
}

func canMarkLimit(m mark) bool {
	return markLimit(m) == nil && hasLimit(os.Getpid(), m)
}

// procShowsLimits is false under gVisor, which also lets RLIMIT_LOCKS be only
// read. There the mark is in RLIMIT_RSS, which is just as unused.
var procShowsLimits = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/self/limits")
	return err == nil
})

func markLimit(m mark) error {
	resource := unix.RLIMIT_LOCKS
	if !procShowsLimits() {
		resource = unix.RLIMIT_RSS
	}
	return unix.Setrlimit(resource, &unix.Rlimit{Cur: uint64(m), Max: uint64(m)})
}

// limitOf prefers /proc, since prlimit is refused on a process that has changed its user.
func limitOf(pid int) (mark, bool) {
	if !procShowsLimits() {
		var limit unix.Rlimit
		err := unix.Prlimit(pid, unix.RLIMIT_RSS, nil, &limit)
		return mark(limit.Max), err == nil
	}
	limits, _ := readProc(pid, "limits")
	_, rest, _ := bytes.Cut(limits, []byte("Max file locks"))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	fields := bytes.Fields(line)
	if len(fields) < 2 {
		return 0, false
	}
	hard, err := strconv.ParseUint(string(fields[1]), 10, 64)
	if err != nil {
		return math.MaxUint64, true // "unlimited"
	}
	return mark(hard), true
}

func readProc(pid int, name string) ([]byte, error) {
	return os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + name)
}
