package process

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"time"
)

// An Identity names one process for ever: unlike a pid, it means no other
// process after the pid's reuse or a reboot. It can be stored.
type Identity struct {
	Pid     int    `json:"pid"`
	Started int64  `json:"started"`
	Boot    string `json:"boot"`
}

// Identify returns the Identity of the process that has this pid now.
func Identify(pid int) (Identity, error) {
	e, err := lookUp(pid)
	if err != nil {
		return Identity{}, fmt.Errorf("identify process %d: %w", pid, err)
	}
	return Identity{Pid: pid, Started: e.started, Boot: bootID()}, nil
}

// Running reports whether the process has yet to end. If it has ended as our
// child, Running reaps it, so that a long-lived child needs no waiting thread.
func (id Identity) Running() bool {
	e, err := lookUp(id.Pid)
	if err != nil {
		return !isGone(err) && id.Boot == bootID()
	}
	if e.started != id.Started || id.Boot != bootID() {
		return false
	}
	if e.ended {
		_, _ = syscall.Wait4(id.Pid, nil, syscall.WNOHANG, nil)
	}
	return !e.ended
}

// Kill kills the process, and returns when it has ended, or ctx has.
func (id Identity) Kill(ctx context.Context) error {
	id.signal(syscall.SIGKILL)
	return id.Wait(ctx)
}

// Wait returns when the process has ended, or ctx has. It polls.
func (id Identity) Wait(ctx context.Context) error {
	for pause := 500 * time.Microsecond; id.Running(); pause = min(2*pause, 10*time.Millisecond) {
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for process %d to end: %w", id.Pid, ctx.Err())
		case <-time.After(pause):
		}
	}
	return nil
}

func (id Identity) signal(signal syscall.Signal) {
	// On Linux p holds on to one process, so the check cannot go stale.
	p, err := os.FindProcess(id.Pid)
	if err != nil {
		return
	}
	if now, err := Identify(id.Pid); err == nil && now == id {
		_ = p.Signal(signal)
	}
	_ = p.Release()
}
