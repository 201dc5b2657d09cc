package pause

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/cgroup"
)

func (s Sandbox) freezeV2(ctx context.Context) error {
	if err := (record{Cgroup: s.Cgroup}).write(s.Record); err != nil {
		return err
	}
	if err := cgroup.Write(s.Cgroup, "cgroup.freeze", "1"); err != nil {
		return err
	}
	return until(ctx, func() (bool, error) { return says(s.Cgroup, "cgroup.events", "frozen 1") })
}

func thawV2(dir string) error {
	if dir == "" {
		return nil
	}
	return unlessGone(cgroup.Write(dir, "cgroup.freeze", "0"))
}

// freezeV1 moves the jobs into a frozen cgroup, until it finds none that they have forked meanwhile.
func (s Sandbox) freezeV1(ctx context.Context) error {
	if err := (record{Freezer: s.Freezer}).write(s.Record); err != nil {
		return err
	}
	if err := os.MkdirAll(s.Freezer, 0o755); err != nil {
		return err
	}
	moved := map[int]bool{}
	return until(ctx, func() (bool, error) {
		// Asking again wakes the freezer for a process that it missed.
		if err := cgroup.Write(s.Freezer, "freezer.state", "FROZEN"); err != nil {
			return false, err
		}
		frozen, err := says(s.Freezer, "freezer.state", "FROZEN")
		for _, pid := range descendants(s.Guest.Pid) {
			if !moved[pid] {
				moved[pid], frozen = true, false
				err = errors.Join(err, unlessGone(cgroup.Write(s.Freezer, "cgroup.procs", strconv.Itoa(pid))))
			}
		}
		return frozen, err
	})
}

// thawV1 moves the jobs to the freezer's parent, and removes it.
func thawV1(dir string) error {
	if dir == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	release := func() error {
		members, err := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		for pid := range strings.FieldsSeq(string(members)) {
			err = errors.Join(err, unlessGone(cgroup.Write(filepath.Dir(dir), "cgroup.procs", pid)))
		}
		return err
	}
	if err := cgroup.Write(dir, "freezer.state", "THAWED"); err != nil {
		return unlessGone(err)
	}
	return unlessGone(until(ctx, func() (bool, error) {
		if err := syscall.Rmdir(dir); !errors.Is(err, syscall.EBUSY) {
			return true, err
		}
		return false, release()
	}))
}

func says(dir, name, words string) (bool, error) {
	content, err := os.ReadFile(filepath.Join(dir, name))
	return strings.Contains(string(content), words), err
}
