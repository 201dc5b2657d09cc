package confine

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// forbidden are the system calls that no job needs, and that reach either past
// the namespaces or into the kernel's most error-prone parts.
var forbidden = []uint32{
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_CHROOT, unix.SYS_SETNS,
	unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR,
	unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK, unix.SYS_OPEN_BY_HANDLE_AT,
	unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_SYSLOG,
	unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_FANOTIFY_INIT,
	unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
	unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_KEXEC_LOAD,
	unix.SYS_REBOOT, unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_ACCT, unix.SYS_QUOTACTL,
}

// socketFamilies are those that a network namespace contains. AF_VSOCK, for one, it does not.
var socketFamilies = []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}

// A modeCall is a system call that takes a file's mode as an argument.
type modeCall struct{ call, argument uint32 }

var modeCalls = []modeCall{
	{unix.SYS_FCHMOD, 1}, {unix.SYS_FCHMODAT, 2}, {unix.SYS_FCHMODAT2, 2}, {unix.SYS_OPENAT, 3}, {unix.SYS_MKNODAT, 2},
}

type filterOptions struct {
	noSetID bool
	// hasRoot leaves sudo its set-user-ID bit, and services their chroot.
	hasRoot bool
}

// installFilter sets the seccomp filter on every thread, and no-new-privileges unless jobs may be root.
func installFilter(options filterOptions) error {
	if auditArch == 0 {
		return errors.New("there is no seccomp filter for " + runtime.GOARCH)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if !options.hasRoot {
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return fmt.Errorf("set no-new-privileges: %w", err)
		}
	}
	code := filter(options)
	program := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("install the seccomp filter: %w", errno)
	}
	if thread != 0 {
		return fmt.Errorf("install the seccomp filter: thread %d has another", thread)
	}
	return nil
}

func filter(options filterOptions) code {
	const archOffset, callOffset, x32Calls = 4, 0, 1 << 30
	// Another architecture's calls have other numbers, and would pass every rule.
	c := slices.Concat(
		load(archOffset), unless(unix.BPF_JEQ, auditArch, fail(unix.ENOSYS)),
		load(callOffset), when(unix.BPF_JGE, x32Calls, fail(unix.ENOSYS)),
	)
	rule := func(call uint32, verdict ...code) {
		c = append(c, when(unix.BPF_JEQ, call, slices.Concat(verdict...))...)
	}

	for _, call := range forbidden {
		if call != unix.SYS_CHROOT || !options.hasRoot {
			rule(call, fail(unix.EPERM))
		}
	}
	// Limits may be changed only for oneself, or a job could cripple the guest.
	rule(unix.SYS_PRLIMIT64, loadArgument(0), when(unix.BPF_JEQ, 0, allow()), whenNull(2, allow()), fail(unix.EPERM))
	families := loadArgument(0)
	for _, family := range socketFamilies {
		families = append(families, when(unix.BPF_JEQ, family, allow())...)
	}
	rule(unix.SYS_SOCKET, families, fail(unix.EAFNOSUPPORT))
	if options.noSetID {
		for _, m := range slices.Concat(modeCalls, legacyModeCalls) {
			rule(m.call, loadArgument(m.argument), when(unix.BPF_JSET, unix.S_ISUID|unix.S_ISGID, fail(unix.EPERM)), allow())
		}
		rule(unix.SYS_OPENAT2, fail(unix.ENOSYS)) // its mode is behind a pointer
	}
	return append(c, allow()...)
}

// code is a piece of classic BPF.
type code []unix.SockFilter

func load(offset uint32) code {
	return code{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

// loadArgument loads the low half, on a little-endian machine.
func loadArgument(i uint32) code { return load(16 + 8*i) }

// whenNull tests both halves of a pointer.
func whenNull(i uint32, then code) code {
	return append(loadArgument(i), when(unix.BPF_JEQ, 0, append(load(16+8*i+4), when(unix.BPF_JEQ, 0, then)...))...)
}

func when(test uint16, value uint32, then code) code {
	return append(code{{Code: unix.BPF_JMP | test, K: value, Jf: uint8(len(then))}}, then...)
}

func unless(test uint16, value uint32, then code) code {
	return append(code{{Code: unix.BPF_JMP | test, K: value, Jt: uint8(len(then))}}, then...)
}

func allow() code { return code{{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}} }

func fail(errno unix.Errno) code {
	return code{{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(errno)}}
}
