package diskusage

import (
	"time"

	"golang.org/x/sys/unix"
)

// CreationTime returns the zero time if the file has gone.
func CreationTime(parent int, name string, flags int) time.Time {
	var stat unix.Stat_t
	if unix.Fstatat(parent, name, &stat, flags) != nil {
		return time.Time{}
	}
	return time.Unix(stat.Btim.Unix())
}
