package process

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"
)

// A Spec says what to start.
type Spec struct {
	Path      string
	Argv, Env []string
	Dir       string
	// Files become the descriptors 0, 1, 2 and so on.
	Files []*os.File
	// Terminal makes the first of them its controlling terminal.
	Terminal bool
	// Credential, if set, is the user to run as.
	Credential *syscall.Credential
}

// Options configure a Supervisor.
type Options struct {
	// Family is what KillFamily will know the Supervisor's processes by.
	Family Family
	// PrepareThread, if set, runs once on the thread that forks every child.
	// Children inherit what it does to that thread, such as joining a cgroup.
	PrepareThread func() error
	// Attributes are the base of each child's.
	Attributes syscall.SysProcAttr
}

// A Supervisor starts processes, each in a session of its own and under a mark
// of its own. It adopts and reaps every descendant of this process, so a
// program has at most one, keeps it until it exits, and waits for no child itself.
type Supervisor struct {
	attributes syscall.SysProcAttr
	marks      *marks
	onThread   chan func()
	started    chan struct{} // wakes the reaper

	mu      sync.Mutex // held across a fork, so that no child is reaped unknown
	running map[int]*Process
}

// NewSupervisor makes this process a supervisor.
func NewSupervisor(options Options) (*Supervisor, error) {
	if err := adoptOrphans(); err != nil {
		return nil, fmt.Errorf("adopt orphans: %w", err)
	}
	s := &Supervisor{
		attributes: options.Attributes,
		marks:      newMarks(options.Family),
		onThread:   make(chan func()),
		started:    make(chan struct{}, 1),
		running:    map[int]*Process{},
	}
	s.attributes.Setsid = true

	prepared := make(chan error)
	go s.serveThread(options.PrepareThread, prepared)
	if err := <-prepared; err != nil {
		return nil, err
	}
	go s.reap()
	return s, nil
}

func (s *Supervisor) serveThread(prepare func() error, prepared chan<- error) {
	runtime.LockOSThread()
	if prepare != nil {
		if err := prepare(); err != nil {
			prepared <- err
			return
		}
	}
	close(prepared)
	for f := range s.onThread {
		f()
	}
}

// Start starts a process. If the fork or the exec fails, the error is a syscall.Errno.
func (s *Supervisor) Start(spec Spec) (p *Process, err error) {
	done := make(chan struct{})
	s.onThread <- func() {
		defer close(done)
		p, err = s.fork(spec)
	}
	<-done
	select {
	case s.started <- struct{}{}:
	default:
	}
	return p, err
}

func (s *Supervisor) fork(spec Spec) (*Process, error) {
	defer runtime.KeepAlive(spec.Files)
	fds := make([]uintptr, len(spec.Files))
	for i, f := range spec.Files {
		fds[i] = f.Fd()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	mark := s.marks.issue()
	// Of two variables with one name, some programs take the first and some the last.
	env := append(slices.DeleteFunc(slices.Clone(spec.Env), isMarkVariable), mark.variable())
	attributes := s.attributes
	attributes.Setctty = spec.Terminal
	if spec.Credential != nil {
		attributes.Credential = spec.Credential
	}
	pid, err := syscall.ForkExec(spec.Path, spec.Argv, &syscall.ProcAttr{Dir: spec.Dir, Env: env, Files: fds, Sys: &attributes})
	if err != nil {
		return nil, err
	}
	p := &Process{pid: pid, mark: mark, marks: s.marks, done: make(chan struct{})}
	s.running[pid] = p
	return p, nil
}

// reap blocks in wait4 instead of awaiting SIGCHLD. The kernel gives that signal
// to the forking thread, which may be throttled along with the children.
func (s *Supervisor) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if err != nil {
			if !errors.Is(err, syscall.EINTR) {
				<-s.started
			}
			continue
		}
		ended := time.Now()
		s.mu.Lock()
		if p, ok := s.running[pid]; ok {
			delete(s.running, pid)
			p.status, p.ended = status, ended
			close(p.done)
		}
		s.mu.Unlock()
	}
}
