package archive

import (
	"syscall"
	"time"
)

func statusChanged(status *syscall.Stat_t) time.Time { return time.Unix(status.Ctimespec.Unix()) }
