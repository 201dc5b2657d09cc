package confine

import (
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// rootJobCapabilities are all that a job can have with a writable root: enough to install packages and to run
// services as other users. None lets it mount, trace the guest, raise a limit, change the network or make a device.
var rootJobCapabilities = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_SETUID, unix.CAP_SETGID,
	unix.CAP_SETPCAP, unix.CAP_SETFCAP, unix.CAP_NET_BIND_SERVICE, unix.CAP_SYS_CHROOT, unix.CAP_AUDIT_WRITE,
}

// rootGuestCapabilities adds one with which the guest looks into other users' processes.
// The kernel also lets no process trace or reschedule one that has a capability more than itself.
func rootGuestCapabilities() (sets capabilitySets) {
	sets[0].Permitted = 1 << unix.CAP_SYS_PTRACE
	for _, capability := range rootJobCapabilities {
		sets[0].Permitted |= 1 << capability
	}
	sets[0].Effective = sets[0].Permitted
	return sets
}

// becomeRoot keeps the saved id, by which an ordinary user's version 1 cgroup lets the guest in.
func becomeRoot() error {
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setresgid(0, 0, 0), syscall.Setresuid(0, 0, UID)); err != nil {
		return fmt.Errorf("become root: %w", err)
	}
	return nil
}

// dropSavedID keeps the user with that id from signalling the guest.
func dropSavedID() error { return syscall.Setresuid(0, 0, 0) }

// protectFromRoot closes what in /proc asks only for the namespace's uid 0.
func protectFromRoot() error {
	for _, path := range []string{"/proc/sys", "/proc/1"} {
		if err := unix.Mount(path, path, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("protect %s: %w", path, err)
		}
		if err := setReadOnly(path); err != nil {
			return err
		}
	}
	return nil
}
