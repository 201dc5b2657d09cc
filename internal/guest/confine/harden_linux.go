package confine

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/pkg/process"
)

// Harden protects pid 1 of a container, which its engine has confined, from its
// own jobs. It returns the Supervisor that starts them.
//
// Started as root, with SETUID, SETGID and SYS_RESOURCE, the guest keeps root
// as its real user and gives jobs a user apart. gVisor needs that: there a
// process of the same user can kill pid 1.
func Harden(family process.Family) (*process.Supervisor, error) {
	if os.Getpid() != 1 {
		return nil, errors.New("the guest is not pid 1 of its container")
	}
	options := process.Options{Family: family}
	if os.Geteuid() == 0 {
		// As the jobs' effective user it has just their rights to files, and can kill them.
		if err := errors.Join(syscall.Setgroups(nil), syscall.Setresgid(UID, UID, UID), syscall.Setresuid(0, UID, 0)); err != nil {
			return nil, fmt.Errorf("take the jobs' user: %w", err)
		}
		if err := regainCapabilities(); err != nil {
			return nil, err
		}
		options.Attributes.Credential = &syscall.Credential{Uid: UID, Gid: UID, NoSetGroups: true}
	}
	supervisor, err := process.NewSupervisor(options)
	if err != nil {
		return nil, err
	}
	if err := protectSelf(); err != nil {
		return nil, err
	}
	makeSpareThreads()
	return supervisor, installFilter(filterOptions{})
}

// regainCapabilities lets the guest read its jobs' marks, and lets its children
// change their real user too, which ends all of theirs.
func regainCapabilities() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets capabilitySets
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return fmt.Errorf("read capabilities: %w", err)
	}
	sets[0].Effective = sets[0].Permitted
	if sets[0].Permitted&(1<<unix.CAP_SETUID) == 0 {
		return errors.New("the guest is root and cannot change user")
	}
	if err := setCapabilities(sets); err != nil {
		return fmt.Errorf("raise capabilities: %w", err)
	}
	return nil
}

// MemoryKills counts the processes that the container's memory limit has killed, as far as it can see that.
func MemoryKills() int64 {
	for _, path := range []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"} {
		text, _ := os.ReadFile(path) // one at most exists
		if _, rest, found := bytes.Cut(text, []byte("\noom_kill ")); found {
			count, _, _ := bytes.Cut(rest, []byte("\n"))
			kills, _ := strconv.ParseInt(string(count), 10, 64)
			return kills
		}
	}
	return 0
}
