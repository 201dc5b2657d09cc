package pause

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/pkg/process"
)

const (
	// watchdogName starts the command line of the child that outlives this process.
	watchdogName = "sandyard-resume"
	// timeout bounds the wait for all jobs to stand still.
	timeout      = 20 * time.Second
	pollInterval = 500 * time.Microsecond
)

func init() {
	if len(os.Args) == 2 && os.Args[0] == watchdogName {
		_, _ = io.Copy(io.Discard, os.Stdin)
		_ = Resume(os.Args[1]) // or else whoever next opens the sandbox does
		// os.Exit would run the hooks of a program that never began.
		syscall.Exit(0)
	}
}

// A Sandbox says what to pause. With neither cgroup, its jobs get SIGSTOP.
type Sandbox struct {
	// Guest is the first process of a pid namespace, and so the ancestor of all the others.
	Guest process.Identity
	// Cgroup is the folder of the version 2 cgroup that the jobs are in.
	Cgroup string
	// Freezer is where a version 1 freezer can be made for as long as the pause lasts.
	Freezer string
	// Record is the absolute path of a file that says how to undo the pause. It exists only until then.
	Record string
}

// A record is written before each step that it undoes.
type record struct {
	Cgroup  string             `json:"cgroup,omitempty"`
	Freezer string             `json:"freezer,omitempty"`
	Stopped []process.Identity `json:"stopped,omitempty"`
}

func (r record) write(path string) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// During calls f while none of the sandbox's jobs runs. One that was stopped before stays so.
func (s Sandbox) During(ctx context.Context, f func() error) error {
	if err := Resume(s.Record); err != nil {
		return err
	}
	if !s.Guest.Running() || len(descendants(s.Guest.Pid)) == 0 {
		return f()
	}
	dismiss, err := startWatchdog(s.Record)
	if err != nil {
		return fmt.Errorf("pause the jobs: %w", err)
	}
	defer dismiss()
	if err := s.pause(ctx); err != nil {
		return errors.Join(fmt.Errorf("pause the jobs: %w", err), Resume(s.Record))
	}
	err = f()
	if _, gone := os.Lstat(s.Record); err == nil && gone != nil {
		return errors.New("the sandbox was stopped or taken over while its jobs were paused")
	}
	return errors.Join(err, Resume(s.Record))
}

func (s Sandbox) pause(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch {
	case s.Cgroup != "":
		return s.freezeV2(ctx)
	case s.Freezer != "":
		return s.freezeV1(ctx)
	}
	return s.stop(ctx)
}

// Resume undoes the pause that a record describes, if there is one.
func Resume(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return unlessGone(err)
	}
	var r record
	_ = json.Unmarshal(data, &r) // only the end of the machine, and so of the jobs, cuts it short
	if err := errors.Join(thawV2(r.Cgroup), thawV1(r.Freezer), continueAll(r.Stopped)); err != nil {
		return fmt.Errorf("resume the jobs: %w", err)
	}
	return unlessGone(os.Remove(path))
}

// startWatchdog starts a child that calls Resume once its input ends, as that does with this process.
func startWatchdog(path string) (dismiss func(), err error) {
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{watchdogName, path}, Env: []string{}, Dir: "/", SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if _, err := cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}, nil
}

// until calls done again and again, ever less often, until it reports true or fails.
func until(ctx context.Context, done func() (bool, error)) error {
	for wait := pollInterval; ; wait = min(2*wait, 40*pollInterval) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait):
		}
	}
}

// unlessGone forgives the lack of a file or of a process.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
		return nil
	}
	return err
}
