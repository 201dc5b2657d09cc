package localfleet

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
)

// launchTimeout bounds a start, a reload or a stop.
const launchTimeout = 2 * time.Minute

// A Launcher starts a configuration's fleet when it is needed. Many processes may race to.
type Launcher struct {
	// Fleet is given as the first of a state directory. Ensure replaces it with that of the configuration.
	Fleet
	// Config is the path of the configuration. Empty means the usual search.
	Config string
	// Program is the path of the worker. Empty means beside this program, or on PATH.
	Program string
	// Env is added to the environment of a worker that is started.
	Env []string
	// Say, if set, is told in one line of a start or a reload.
	Say func(line string)

	stateDirectory string
}

// Ensure returns once the configuration's fleet is ready, with its file and our secrets as they are now.
// It must not overlap any other use of the Launcher.
func (l *Launcher) Ensure(ctx context.Context) error {
	l.stateDirectory = cmp.Or(l.stateDirectory, l.Home)
	w, err := wishFor(l.Config)
	if err != nil {
		return err
	}
	all, err := membersOf(l.stateDirectory)
	if err != nil {
		return err
	}
	if choice, err := all.choose(w); err == nil && l.suits(choice) {
		l.Fleet = choice.Fleet
		return nil
	}

	return whenSettled(ctx, l.stateDirectory, func(ctx context.Context, all members) (bool, error) {
		choice, err := all.choose(w)
		if err != nil {
			return true, err
		}
		l.Fleet = choice.Fleet
		switch pid, status := l.Running(); {
		case pid == 0:
			return false, l.start(ctx, choice.Config, all)
		case status == nil: // it is stopping
			return false, nil
		case !l.suits(choice):
			return false, l.reload(ctx, status, choice.Config)
		}
		return true, nil
	})
}

func (l *Launcher) suits(choice Choice) bool {
	_, status := choice.Running()
	return status != nil && status.Config == SourceOf(choice.Config) && len(l.changedVariables(status)) == 0
}

func (l *Launcher) changedVariables(status *Status) []string {
	return status.Variables.changed(append(os.Environ(), l.Env...))
}

// Revive returns once the fleet that Ensure found is ready again. It never changes to another fleet.
func (l *Launcher) Revive(ctx context.Context) error {
	if _, status := l.Running(); status != nil {
		return nil
	}
	return whenSettled(ctx, l.stateDirectory, func(ctx context.Context, all members) (bool, error) {
		if pid, status := l.Running(); pid != 0 {
			return status != nil, nil
		}
		w, err := wishFor(l.Config)
		if err != nil {
			return true, err
		}
		// Our own search leads elsewhere if the file has been moved, or was given to `worker dev`.
		config, last := w.path, l.LastStatus()
		if choice := all.fleetOf(w); choice.Fleet == l.Fleet {
			config = choice.Config
		} else if last.hasRun() {
			config = last.Config.Path
		}
		return false, l.start(ctx, config, all)
	})
}

// whenSettled repeats step until it is done, while none of a state directory's fleets is starting or stopping.
func whenSettled(ctx context.Context, stateDirectory string, step func(context.Context, members) (done bool, err error)) error {
	return exclusively(ctx, stateDirectory, func(ctx context.Context) error {
		return poll(ctx, func() (bool, error) {
			all, err := membersOf(stateDirectory)
			if err != nil || !all.settled() {
				return false, err
			}
			return step(ctx, all)
		})
	})
}

// exclusively keeps others from starting, reloading or stopping any of a state directory's fleets meanwhile.
func exclusively(ctx context.Context, stateDirectory string, step func(context.Context) error) error {
	f := Fleet{Home: stateDirectory}
	ctx, cancel := context.WithTimeoutCause(ctx, launchTimeout, fmt.Errorf("the local fleet did not respond within %v; see each worker.log under %s", launchTimeout, stateDirectory))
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

func (l *Launcher) start(ctx context.Context, config string, all members) (err error) {
	program := l.Program
	if program == "" {
		if program, err = statedir.Program("worker"); err != nil {
			return err
		}
	}
	var apart string
	if others := all.configurations(); others != "" && !l.LastStatus().hasRun() {
		apart = fmt.Sprintf(". It serves %s; sessions that were made under %s are kept apart, for programs that name that", describe(config), others)
	}
	if err := os.MkdirAll(l.Path(""), 0o700); err != nil {
		return err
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
			l.say(fmt.Sprintf("started the local fleet in the background (pid %d); `worker stop` stops it%s", pid, apart))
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

func (l *Launcher) reload(ctx context.Context, before *Status, config string) error {
	pid, pairs, what := before.PID, l.changedVariables(before), "its configuration"
	if len(pairs) > 0 {
		withdraw, err := l.offerVariables(pairs)
		if err != nil {
			return err
		}
		defer withdraw()
		what = "a variable that its configuration names"
	}
	request := ReloadRequest{Token: rand.Text(), Path: config, Variables: len(pairs)}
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
		l.say("reloaded the local fleet, since " + what + " has changed")
		return true, nil
	})
}

func (l *Launcher) say(line string) {
	if l.Say != nil {
		l.Say(line)
	}
}

// StopAll stops a state directory's fleets, and reports whether any was running.
// It calls sweep for each that has ever run, while nobody can start it again.
func StopAll(ctx context.Context, stateDirectory string, sweep func(context.Context, Fleet) error) (was bool, err error) {
	err = exclusively(ctx, stateDirectory, func(ctx context.Context) error {
		all, err := membersOf(stateDirectory)
		for _, m := range all {
			if pid, _ := m.Running(); pid != 0 {
				was, err = true, errors.Join(err, signal(pid, SignalStop))
			}
		}
		for _, m := range all {
			failure := poll(ctx, func() (bool, error) {
				pid, _ := m.Running()
				return pid == 0, nil
			})
			if failure == nil && m.LastStatus().hasRun() {
				failure = sweep(ctx, m.Fleet)
			}
			err = errors.Join(err, failure)
		}
		return err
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
