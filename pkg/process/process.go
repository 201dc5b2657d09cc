package process

import (
	"os"
	"slices"
	"syscall"
	"time"
)

// A Process is one that a Supervisor started.
type Process struct {
	pid   int
	mark  mark
	marks *marks

	done   chan struct{}
	status syscall.WaitStatus
	ended  time.Time
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.pid }

// Done is closed when the process itself has ended, whatever it left running.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait blocks until Done. It returns the exit status, which is 128+N after
// signal N, and the time of the end.
func (p *Process) Wait() (code int, ended time.Time) {
	<-p.done
	if p.status.Signaled() {
		return 128 + int(p.status.Signal()), p.ended
	}
	return p.status.ExitStatus(), p.ended
}

// Signal sends a signal to the process's group, as a terminal would.
func (p *Process) Signal(signal syscall.Signal) {
	if p.running() {
		_ = syscall.Kill(-p.pid, signal) // it may have ended since
	}
}

// running is false once its id may be another's.
func (p *Process) running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Kill kills the process and all that descend from it, orphans included, and
// no others. It returns when they have ended, however long that takes.
func (p *Process) Kill() {
	// The group goes first, since looking for the rest competes with it for CPU.
	p.Signal(syscall.SIGKILL)
	marked := func(e entry) bool { return p.marks.inLimit && hasLimit(e.pid, p.mark) }
	hunt{marked: marked, choose: p.family}.run(nil)
}

// Terminate sends SIGTERM to the process and all that descend from it, and kills those that have not ended within a time.
func (p *Process) Terminate(within time.Duration) {
	deadline, signalled := time.Now().Add(within), 0
	if p.running() {
		signalled = p.pid
		p.Signal(syscall.SIGTERM)
	}
	all, _ := table() // what it misses is killed
	family := p.family(all)
	// Parents go first, or a shell would report its child's end and start the next command.
	slices.SortFunc(family, func(a, b entry) int { return a.pid - b.pid })
	for _, e := range family {
		if e.group != signalled && e.group != syscall.Getpgrp() {
			_ = syscall.Kill(e.pid, syscall.SIGTERM) // it may have ended since
		}
	}
	// One that is suspended, as for filling the disk, cannot use the time.
	working := func(e entry) bool { return !e.ended && !e.suspended }
	for pause := time.Millisecond; time.Now().Before(deadline) && p.familyHas(working); pause = min(2*pause, 50*time.Millisecond) {
		time.Sleep(min(pause, time.Until(deadline)))
	}
	p.Kill()
}

// family picks the process and its descendants.
func (p *Process) family(all []entry) []entry {
	if adoptsOrphans {
		self := os.Getpid()
		all = withDescendants(all, func(e entry) bool { return e.parent == self })
	}
	return withDescendants(all, func(e entry) bool { return e.group == p.pid && p.running() || p.marks.carries(e.pid, p.mark) })
}

// An Epoch tells the processes that started after it. Where the system does not
// say which pid is the newest, that is all of them.
type Epoch int

// Now returns the present Epoch.
func Now() Epoch { return Epoch(newestPid()) }

// precedes reports whether a process started between the epoch and now. Pids wrap around.
func (since Epoch) precedes(pid int, now Epoch) bool {
	switch {
	case since == 0 || now == 0:
		return Epoch(pid) > since
	case now < since:
		return Epoch(pid) > since || Epoch(pid) <= now
	}
	return Epoch(pid) > since && Epoch(pid) <= now
}

// SignalAlone sends a signal to the process, and not to its group.
func (p *Process) SignalAlone(signal syscall.Signal) {
	if p.running() {
		_ = syscall.Kill(p.pid, signal) // it may have ended since
	}
}

// SignalSince sends a signal to the descendants that started since an epoch, unless an older
// descendant started them. It reports whether there may be any. Signal 0 only asks that.
func (p *Process) SignalSince(since Epoch, signal syscall.Signal) (found bool) {
	all, err := table()
	family := slices.DeleteFunc(p.family(all), func(e entry) bool { return e.pid == p.pid || e.ended })
	now := Now()
	spared := withDescendants(family, func(e entry) bool { return !since.precedes(e.pid, now) })
	// Parents go first, or a shell would report its child's end and start the next command.
	slices.SortFunc(family, func(a, b entry) int { return a.pid - b.pid })
	for _, e := range family {
		if !slices.Contains(spared, e) && syscall.Kill(e.pid, signal) == nil {
			found = true
		}
	}
	return found || err != nil
}

// Interrupt sends SIGINT to the process alone, and kills those of its descendants
// that started since an epoch. It reports whether they had ended within a time.
func (p *Process) Interrupt(since Epoch, within time.Duration) bool {
	p.SignalAlone(syscall.SIGINT)
	for deadline := time.Now().Add(within); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		all, err := table()
		now, found := Now(), err != nil
		for _, e := range p.family(all) {
			if since.precedes(e.pid, now) && e.pid != p.pid && !e.ended && syscall.Kill(e.pid, syscall.SIGKILL) == nil {
				found = true
			}
		}
		if !found {
			return true
		}
	}
	return false
}
