package process

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"
)

const (
	// pauseTimeout is for every process to stop. A system call in progress, such as a long write, ends first.
	pauseTimeout = 20 * time.Second
	// shellsTimeout is the part of that in which shells are stopped ahead of their children.
	shellsTimeout = time.Second
)

// PauseNamespace stops every descendant of this process, which must be pid 1, and returns once none of their threads runs.
// resume lets them go on, except those that were stopped before. After an error nothing is left paused.
func PauseNamespace() (resume func(), err error) {
	if os.Getpid() != 1 {
		return nil, errors.New("only pid 1 can pause its namespace")
	}
	before, err := table()
	if err != nil {
		return nil, err
	}
	resume = func() { resumeAllBut(slices.DeleteFunc(before, func(e entry) bool { return !e.suspended })) }
	stopShells(before)
	for deadline, calm := time.Now().Add(pauseTimeout), 0; calm < 2; time.Sleep(time.Millisecond) {
		running, err := stopAll()
		if err == nil && running != nil && time.Now().After(deadline) {
			err = fmt.Errorf("the process %d (%s) has not stopped after %v", running.pid, running.name, pauseTimeout)
		}
		if err != nil {
			resume()
			return nil, err
		}
		// A second pass catches one that another continued just before it stopped itself.
		if calm++; running != nil {
			calm = 0
		}
	}
	return resume, nil
}

// jobsIn returns the descendants of pid 1, parents first. It leaves out what an engine has started from outside.
func jobsIn(all []entry) []entry {
	return withDescendants(all, func(e entry) bool { return e.parent == 1 })
}

// stopShells keeps a shell with job control from seeing its child stop, at which it would take the terminal back.
func stopShells(all []entry) {
	deadline := time.Now().Add(shellsTimeout)
	for _, e := range jobsIn(all) {
		if e.group <= 1 || !slices.ContainsFunc(all, func(child entry) bool { return child.parent == e.pid && child.group != e.group }) {
			continue
		}
		_ = syscall.Kill(-e.group, syscall.SIGSTOP) // it may have ended
		for runningThreads(e.pid, "") > 0 && time.Now().Before(deadline) {
			time.Sleep(100 * time.Microsecond)
		}
	}
}

// stopAll returns a process that has yet to stop, or nil.
func stopAll() (*entry, error) {
	_ = syscall.Kill(-1, syscall.SIGSTOP) // no fork escapes this. It fails if there is no process
	all, err := table()
	if err != nil {
		_ = syscall.Kill(-1, syscall.SIGCONT)
		return nil, err
	}
	for _, e := range all {
		if e.pid != 1 && e.parent == 0 { // such as the relay that carries a worker's connection
			_ = syscall.Kill(e.pid, syscall.SIGCONT)
		}
	}
	for _, e := range jobsIn(all) {
		if runningThreads(e.pid, "") > 0 && !awaitsVfork(e.pid, all) {
			return &e, nil
		}
	}
	return nil, nil
}

// awaitsVfork reports whether a process only waits for children that were stopped before their exec. It cannot stop until they go on.
func awaitsVfork(pid int, all []entry) bool {
	const flags, forkedWithoutExec = 6, 0x40 // the field's place after the name, and PF_FORKNOEXEC
	children := 0
	for _, e := range all {
		if e.parent != pid || !e.suspended {
			continue
		}
		if fields := statFields(e.pid, "stat"); len(fields) > flags {
			if n, _ := strconv.ParseUint(string(fields[flags]), 10, 64); n&forkedWithoutExec != 0 {
				children++
			}
		}
	}
	return runningThreads(pid, "D") == 0 && runningThreads(pid, "") <= children
}

// runningThreads counts those of a process that have neither stopped nor ended, and are in none of some further states.
func runningThreads(pid int, except string) (n int) {
	threads, _ := os.ReadDir("/proc/" + strconv.Itoa(pid) + "/task") // it may have ended
	for _, thread := range threads {
		if fields := statFields(pid, "task/"+thread.Name()+"/stat"); len(fields) > 0 && !bytes.ContainsAny(fields[0], "TtZX"+except) {
			n++
		}
	}
	return n
}

// statFields returns the fields that follow the name, or none if the process has gone.
func statFields(pid int, file string) [][]byte {
	stat, _ := readProc(pid, file)
	return bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
}

// resumeAllBut continues children before their parents, so that no shell finds one stopped. Where it can it
// continues a whole group at once, since gVisor hangs a group up if one member ends while another is stopped.
func resumeAllBut(stopped []entry) {
	all, err := table()
	if err != nil {
		_ = syscall.Kill(-1, syscall.SIGCONT)
		return
	}
	var targets []int
	listed := map[int]bool{1: true}
	for _, e := range withDescendants(all, func(e entry) bool { return e.parent == 0 }) {
		target := e.pid
		if e.group > 1 && !slices.ContainsFunc(stopped, func(s entry) bool { return s.group == e.group }) {
			target = -e.group
		}
		if !listed[target] && !slices.ContainsFunc(stopped, func(s entry) bool { return s.pid == e.pid && s.started == e.started }) {
			targets, listed[target] = append(targets, target), true
		}
	}
	for _, target := range slices.Backward(targets) {
		_ = syscall.Kill(target, syscall.SIGCONT)
	}
}
