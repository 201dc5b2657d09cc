package localfleet

import (
	"fmt"
	"syscall"
)

// fileID stays the same when a file is renamed. It is empty where the file
// system has no time of birth, since an inode's number alone is soon used again.
func fileID(path string) string {
	var info syscall.Stat_t
	err := syscall.Stat(path, &info)
	if err != nil || info.Birthtimespec.Sec <= 0 {
		return ""
	}
	return fmt.Sprintf("%d@%d.%09d", info.Ino, info.Birthtimespec.Sec, info.Birthtimespec.Nsec)
}
