package process

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"
)

// An entry is a row of the system's process table.
type entry struct {
	pid, parent, group int
	name               string // the system's short one
	started            int64  // in the system's own unit
	ended              bool   // a zombie, none of whose threads still runs
	suspended          bool   // by a signal
}

// KillFamily kills a Supervisor's process from outside, with all that it
// started, even if it is stopped or has died before them. It returns when they
// have ended, or ctx has.
func KillFamily(ctx context.Context, supervisor Identity, family Family) error {
	if supervisor.Boot != bootID() {
		return nil
	}
	// Stopped, it starts nothing new, and still holds its orphans together.
	supervisor.signal(syscall.SIGSTOP)
	parent := -1
	if supervisor.Running() {
		parent = supervisor.Pid
	}
	marked := func(e entry) bool {
		return e.group != supervisor.Pid && e.started >= supervisor.Started && family.includes(e.pid)
	}
	killed := hunt{marked: marked, choose: func(all []entry) []entry {
		return withDescendants(all, func(e entry) bool { return e.parent == parent && e.group != parent || marked(e) })
	}}.run(ctx.Done())
	if err := supervisor.Kill(ctx); err != nil {
		return err
	}
	if !killed {
		return fmt.Errorf("wait for killed processes to end: %w", ctx.Err())
	}
	return nil
}

// KillAll kills all that s has started, and returns when they have ended.
func (s *Supervisor) KillAll() {
	hunt{marked: s.marked, choose: s.descendants}.run(nil)
}

func (s *Supervisor) marked(e entry) bool {
	return e.pid != syscall.Getpid() && s.marks.family.includes(e.pid)
}

func (s *Supervisor) descendants(all []entry) []entry {
	self := syscall.Getpid()
	return withDescendants(all, func(e entry) bool { return e.parent == self || !adoptsOrphans && s.marked(e) })
}

// A hunt kills a set of processes that may be forking meanwhile.
type hunt struct {
	// choose picks them from the whole process table.
	choose func(all []entry) []entry
	// marked recognises one by itself, and is never true of a stranger.
	marked func(entry) bool
}

// run reports whether none was left before giveUp was closed.
//
// A process that keeps forking and exiting is gone before a reading of the table
// gets to it. So each pass also tries the newest pids, and a clean pass is repeated.
func (h hunt) run(giveUp <-chan struct{}) bool {
	const cleanPasses, newestPids = 3, 8
	pause := time.Millisecond
	for clean := 0; clean < cleanPasses; {
		all, err := table()
		found := err != nil
		for _, e := range h.choose(all) {
			found = kill(e) || found
		}
		newest := newestPid()
		for pid := newest; pid > max(newest-newestPids, 1); pid-- {
			if e, err := lookUp(pid); err == nil && h.marked(e) {
				found = kill(e) || found
			}
		}
		if clean++; !found {
			continue
		}
		clean = 0
		select {
		case <-giveUp:
			return false
		case <-time.After(pause):
			pause = min(2*pause, 50*time.Millisecond)
		}
	}
	return true
}

// kill kills e's whole group, which no fork escapes. A group never holds a
// stranger, because each started process leads a session. It reports whether e
// is worth waiting for: one that has gained privileges is beyond us.
func kill(e entry) (dying bool) {
	if e.group == syscall.Getpgrp() {
		return false // one of our own threads, or a child that has yet to leave our group
	}
	if e.group > 1 {
		_ = syscall.Kill(-e.group, syscall.SIGKILL)
	}
	return !e.ended && !errors.Is(syscall.Kill(e.pid, syscall.SIGKILL), syscall.EPERM)
}

// withDescendants returns the entries that match, and those that descend from one.
func withDescendants(entries []entry, match func(entry) bool) []entry {
	var found []entry
	children := map[int][]entry{}
	for _, e := range entries {
		if match(e) {
			found = append(found, e)
		} else {
			children[e.parent] = append(children[e.parent], e)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
		delete(children, found[i].pid)
	}
	return found
}
