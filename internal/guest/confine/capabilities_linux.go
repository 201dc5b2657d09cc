package confine

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// OnAllThreads makes a system call on every thread. The runtime's way fails in
// a program that is linked with cgo, which must replace it before it is confined.
var OnAllThreads = syscall.AllThreadsSyscall

type capabilitySets [2]unix.CapUserData

func setCapabilities(sets capabilitySets) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var pinner runtime.Pinner // a call through a variable does not keep its arguments in place
	defer pinner.Unpin()
	pinner.Pin(&header)
	pinner.Pin(&sets)
	if _, _, errno := OnAllThreads(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0); errno != 0 {
		return errno
	}
	return nil
}
