package server

import (
	"os"

	"golang.org/x/sys/unix"
)

const ioctlUnreadBytes = unix.TIOCINQ

// widen lets more of a long input cross a pipe at each wake-up, if the system allows.
func widen(pipe *os.File) {
	_ = onDescriptor(pipe, func(fd int) error {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, 512<<10)
		return err
	})
}
