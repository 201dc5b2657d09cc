package localfleet

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/internal/statedir"
)

// patience bounds a start, a reload or a stop.
const patience = 2 * time.Minute

// A Launcher starts the fleet when it is needed. Many processes may race to.
type Launcher struct {
	Fleet
	// Config is the path of the configuration. Empty means the usual search.
	Config string
	// Program is the path of the worker. Empty means beside this program, or on PATH.
	Program string
	// Env is added to the environment of a worker that is started.
	Env []string
	// Say, if set, is told in one line of a start or a reload.
	Say func(line string)
}

// Ensure returns once the fleet is ready, with the configuration as its file is now.
func (l Launcher) Ensure(ctx context.Context) error { return l.ensure(ctx, true) }

// Revive returns once the fleet is ready, with whatever configuration.
func (l Launcher) Revive(ctx context.Context) error { return l.ensure(ctx, false) }

func (l Launcher) ensure(ctx context.Context, reload bool) error {
	path, err := statedir.Config(l.Config)
	if err != nil {
		return err
	}
	wanted := func(s *Status) string {
		if s.Pinned && l.Config == "" && os.Getenv(statedir.ConfigVariable) == "" {
			return s.Config.Path
		}
		return path
	}
	suits := func(s *Status) bool { return s != nil && (!reload || s.Config == SourceOf(wanted(s))) }
	if _, status := l.Running(); suits(status) {
		return nil
	}

	return l.exclusively(ctx, func(ctx context.Context) error {
		return poll(ctx, func() (bool, error) {
			switch pid, status := l.Running(); {
			case pid == 0:
				return false, l.start(ctx, path)
			case status != nil && !suits(status):
				return false, l.reload(ctx, pid, wanted(status))
			default: // with no status it is starting or stopping
				return status != nil, nil
			}
		})
	})
}

// exclusively keeps others from starting, reloading or stopping the fleet meanwhile.
func (f Fleet) exclusively(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("the local fleet did not respond within %v; see %s", patience, f.LogPath()))
	defer cancel()
	if err := os.MkdirAll(f.Path(""), 0o700); err != nil {
		return err
	}
	var lock *os.File
	if err := poll(ctx, func() (done bool, err error) {
		if lock, err = statedir.TryLock(f.Path("launch.lock")); errors.Is(err, statedir.ErrLocked) {
			return false, nil
		}
		return true, err
	}); err != nil {
		return err
	}
	defer lock.Close()
	return step(ctx)
}

func (l Launcher) start(ctx context.Context, config string) (err error) {
	program := l.Program
	if program == "" {
		if program, err = statedir.Program("worker"); err != nil {
			return err
		}
	}
	// A file, not a pipe: the worker outlives us, and a crash should leave its trace.
	stderr, err := os.OpenFile(l.StderrPath(), os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer stderr.Close()
	cmd := exec.Command(program, "dev", "--background")
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr = "/", stderr, &syscall.SysProcAttr{Setsid: true}
	cmd.Env = slices.Concat(os.Environ(), l.Env, []string{statedir.HomeVariable + "=" + l.Home, statedir.ConfigVariable + "=" + config})
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start the local fleet: %w", err)
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }() // ends with the worker, or with this process

	return poll(ctx, func() (bool, error) {
		pid, status := l.Running()
		if status != nil && pid == cmd.Process.Pid {
			l.say(fmt.Sprintf("started the local fleet in the background (pid %d); `worker stop` stops it", pid))
		}
		select {
		case err := <-exited:
			if pid, _ := l.Running(); pid != 0 { // someone started one by hand
				return true, nil
			}
			said, _ := os.ReadFile(stderr.Name())
			if said = bytes.TrimSpace(bytes.TrimPrefix(said, []byte("worker: "))); len(said) == 0 {
				said = fmt.Append(nil, err)
			}
			return true, fmt.Errorf("the local fleet did not start: %s", said)
		default:
			return status != nil, nil
		}
	})
}

func (l Launcher) reload(ctx context.Context, pid int, config string) error {
	request := ReloadRequest{Token: rand.Text(), Path: config}
	if err := writeJSON(l.Path("reload.json"), request); err != nil {
		return err
	}
	if err := signal(pid, SignalReload); err != nil {
		return err
	}
	return poll(ctx, func() (bool, error) {
		switch now, status := l.Running(); {
		case now != pid:
			return true, nil
		case status == nil || status.Reload != request.Token:
			return false, nil
		case status.Error != "":
			return true, fmt.Errorf("the local fleet did not reload: %s", status.Error)
		}
		l.say("reloaded the local fleet, since its configuration has changed")
		return true, nil
	})
}

func (l Launcher) say(line string) {
	if l.Say != nil {
		l.Say(line)
	}
}

// Stop stops the fleet if it is running, and reports whether it was. It then
// calls sweep, while nobody can start it again.
func (f Fleet) Stop(ctx context.Context, sweep func(context.Context) error) (was bool, err error) {
	err = f.exclusively(ctx, func(ctx context.Context) error {
		if pid, _ := f.Running(); pid != 0 {
			was = true
			if err := signal(pid, SignalStop); err != nil {
				return err
			}
		}
		if err := poll(ctx, func() (bool, error) {
			pid, _ := f.Running()
			return pid == 0, nil
		}); err != nil {
			return err
		}
		return sweep(ctx)
	})
	return was, err
}

func signal(pid int, sig syscall.Signal) error {
	if err := syscall.Kill(pid, sig); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("signal the local fleet (pid %d): %w", pid, err)
	}
	return nil
}

func poll(ctx context.Context, check func() (done bool, err error)) error {
	for {
		if done, err := check(); done || err != nil {
			return err
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
