package diskusage

import (
	"time"

	"golang.org/x/sys/unix"
)

// CreationTime returns the zero time if the file system keeps none.
func CreationTime(parent int, name string, flags int) time.Time {
	var stat unix.Statx_t
	if unix.Statx(parent, name, flags, unix.STATX_BTIME, &stat) != nil || stat.Mask&unix.STATX_BTIME == 0 {
		return time.Time{}
	}
	return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec))
}
