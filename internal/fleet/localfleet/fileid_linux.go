package localfleet

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// fileID stays the same when a file is renamed. It is empty where the file
// system has no time of birth, since an inode's number alone is soon used again.
func fileID(path string) string {
	var info unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO|unix.STATX_BTIME, &info)
	if err != nil || info.Mask&unix.STATX_BTIME == 0 || info.Btime.Sec == 0 {
		return ""
	}
	return fmt.Sprintf("%d@%d.%09d", info.Ino, info.Btime.Sec, info.Btime.Nsec)
}
