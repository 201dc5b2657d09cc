package server

import "golang.org/x/sys/unix"

const ioctlUnreadBytes = unix.TIOCINQ
