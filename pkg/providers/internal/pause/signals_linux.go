package pause

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/pkg/process"
)

// sleepAllowance is how long a thread in the kernel gets to finish its call. After that it is taken to wait for a
// stopped process, as the parent of a vfork does. It runs none of its own code before it heeds the signal.
const sleepAllowance = time.Second

// stop signals a process only once its parent stands still, so that a shell does not see its job stop.
func (s Sandbox) stop(ctx context.Context) error {
	var r record
	signalled := map[int]time.Time{}
	return until(ctx, func() (bool, error) {
		children, running := childrenByParent(), []int(nil)
		for queue := slices.Clone(children[s.Guest.Pid]); len(queue) > 0; queue = queue[1:] {
			if pid := queue[0]; standsStill(pid, signalled[pid]) {
				queue = append(queue, children[pid]...)
			} else {
				running = append(running, pid)
			}
		}
		for _, pid := range running {
			if id, err := process.Identify(pid); err == nil && signalled[pid].IsZero() {
				r.Stopped, signalled[pid] = append(r.Stopped, id), time.Now()
			}
		}
		err := r.write(s.Record)
		for _, pid := range running {
			if err == nil {
				err = unlessGone(syscall.Kill(pid, syscall.SIGSTOP))
			}
		}
		// One that forked and stopped after the table was read has a child that the table lacks.
		return len(running) == 0 && slices.Equal(below(children, s.Guest.Pid), descendants(s.Guest.Pid)), err
	})
}

// continueAll wakes children before their parents.
func continueAll(stopped []process.Identity) (err error) {
	for _, id := range slices.Backward(stopped) {
		if now, gone := process.Identify(id.Pid); gone == nil && now == id {
			err = errors.Join(err, unlessGone(syscall.Kill(id.Pid, syscall.SIGCONT)))
		}
	}
	return err
}

// standsStill reports whether no thread of a process can run. signalled is zero if it has had no signal from us.
func standsStill(pid int, signalled time.Time) bool {
	still := "TtZX"
	if !signalled.IsZero() && time.Since(signalled) > sleepAllowance {
		still += "D"
	}
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid)) // the pattern is valid
	return !slices.ContainsFunc(threads, func(dir string) bool {
		state, _, ok := readStat(dir)
		return ok && !strings.Contains(still, state)
	})
}

// descendants lists all the processes below one, parents first.
func descendants(pid int) []int { return below(childrenByParent(), pid) }

func below(children map[int][]int, pid int) []int {
	found := slices.Clone(children[pid])
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
	}
	return found
}

func childrenByParent() map[int][]int {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc") // no guest starts without it
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if _, parent, ok := readStat("/proc/" + entry.Name()); ok {
			children[parent] = append(children[parent], pid)
		}
	}
	return children
}

// readStat reports false if the process or thread has gone.
func readStat(dir string) (state string, parent int, ok bool) {
	stat, _ := os.ReadFile(dir + "/stat")
	// The name, in parentheses, may hold anything.
	_, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent)
	return state, parent, err == nil
}
