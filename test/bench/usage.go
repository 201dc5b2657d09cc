package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// memory reads a figure in MB from a file of a process in /proc, such as VmRSS from status.
func memory(pid int, file, figure string) float64 {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	_, line, _ := bytes.Cut(text, []byte("\n"+figure+":"))
	var kib float64
	_, _ = fmt.Sscan(string(line), &kib)
	return kib * 1024 / 1e6
}

func resident(pid int) float64 { return memory(pid, "status", "VmRSS") }

// watchGrowth returns what says how far a process's peak has since risen above its present size.
func watchGrowth(pid int) func() float64 {
	const resetPeak = "5"
	check(os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte(resetPeak), 0))
	before := resident(pid)
	return func() float64 { return memory(pid, "status", "VmHWM") - before }
}

// cpuTime adds up that of some processes' threads, and leaves out their children.
func cpuTime(pids ...int) (total time.Duration) {
	for _, pid := range pids {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
		for _, path := range threads {
			var nanos time.Duration
			text, _ := os.ReadFile(path)
			_, _ = fmt.Sscan(string(text), &nanos)
			total += nanos
		}
	}
	return total
}

// guestsOf lists a worker's guests, and the launcher that is their parent.
func guestsOf(worker int) (pids []int) {
	for _, child := range children(worker) {
		pids = append(append(pids, child), children(child)...)
	}
	return pids
}

func children(pid int) (pids []int) {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		stat, _ := os.ReadFile(path)
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 && string(fields[1]) == strconv.Itoa(pid) {
			pids = append(pids, must(strconv.Atoi(filepath.Base(filepath.Dir(path)))))
		}
	}
	return pids
}
