package process

import (
	"os"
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

// Kill kills the process and all that descend from it, orphans included, and
// no others. It returns when they have ended, however long that takes.
func (p *Process) Kill() {
	leads := func(e entry) bool {
		select {
		case <-p.done:
			return false // its id may be another's by now
		default:
			return e.group == p.pid
		}
	}
	// The group goes first, since looking for the rest competes with it for CPU.
	if leads(entry{group: p.pid}) {
		_ = syscall.Kill(-p.pid, syscall.SIGKILL)
	}
	marked := func(e entry) bool { return p.marks.inLimit && hasLimit(e.pid, p.mark) }
	hunt{marked: marked, choose: func(all []entry) []entry {
		candidates := all
		if adoptsOrphans {
			self := os.Getpid()
			candidates = withDescendants(all, func(e entry) bool { return e.parent == self })
		}
		return withDescendants(candidates, func(e entry) bool { return leads(e) || p.marks.carries(e.pid, p.mark) })
	}}.run(nil)
}
