// Package launcher starts processes from a small resident one. Go cannot use vfork for a child with a new user
// namespace, so a worker that started its own would copy its page tables each time, and then fault its pages back.
//
// The launcher is this very program, started again with no variables and no files, and stopped short of main.
// So it has none of the worker's secrets, and is never of another version. What it starts outlives it.
package launcher

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

const (
	// maxStarts is how many starts are under way at once, so that none times out behind a burst.
	maxStarts = 8
	// answerTimeout is how long a start may take, before the launcher is replaced.
	answerTimeout = 10 * time.Second
)

// errLost says that the launcher died or hung. Another may succeed.
var errLost = errors.New("the launcher did not answer")

// resident is the process's, since a provider is never closed, and a reload makes new ones.
var resident = newLauncher(answerTimeout)

// Start starts a command, and first a launcher if there is none that answers.
func Start(ctx context.Context, c Command) (*Process, error) { return resident.start(ctx, c) }

// Pid returns that of the launcher, or zero if there is none.
func Pid() int { return resident.pid() }

// A launcher keeps one instance running, from its first use on.
type launcher struct {
	timeout time.Duration
	starts  chan struct{}

	mu      sync.Mutex
	current *instance
}

// An instance is one process of the launcher. It exits when control closes, and so when this process ends.
type instance struct {
	cmd     *exec.Cmd
	control *net.UnixConn
}

func newLauncher(timeout time.Duration) *launcher {
	return &launcher{timeout: timeout, starts: make(chan struct{}, maxStarts)}
}

func (l *launcher) start(ctx context.Context, c Command) (*Process, error) {
	select {
	case l.starts <- struct{}{}:
		defer func() { <-l.starts }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	p, err := l.startOnce(ctx, c)
	if errors.Is(err, errLost) {
		return l.startOnce(ctx, c)
	}
	return p, err
}

func (l *launcher) startOnce(ctx context.Context, c Command) (*Process, error) {
	running, err := l.instance()
	if err != nil {
		return nil, fmt.Errorf("start the launcher: %w", err)
	}
	p, err := c.startFrom(ctx, running.control, time.Now().Add(l.timeout))
	if errors.Is(err, errLost) {
		l.discard(running)
	}
	return p, err
}

func (l *launcher) instance() (*instance, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current != nil {
		return l.current, nil
	}
	program, err := ownProgram()
	if err != nil {
		return nil, err
	}
	control, theirs, err := connect()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	cmd := &exec.Cmd{
		Path: program, Args: []string{name}, Dir: "/", Stdin: theirs,
		Env:         []string{"GOGC=25"},                // each start copies its heap's page tables
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // out of reach of a terminal's signals
	}
	if err := cmd.Start(); err != nil {
		_ = control.Close()
		return nil, err
	}
	l.current = &instance{cmd: cmd, control: control}
	return l.current, nil
}

// discard ends an instance, unless another start has.
func (l *launcher) discard(lost *instance) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current != lost {
		return
	}
	l.current = nil
	_ = lost.control.Close()
	_ = lost.cmd.Process.Kill()
	go func() { _ = lost.cmd.Wait() }() // one that hangs on a disk may take long to die
}

func (l *launcher) pid() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == nil {
		return 0
	}
	return l.current.cmd.Process.Pid
}
