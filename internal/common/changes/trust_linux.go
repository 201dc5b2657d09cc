package changes

import (
	"time"

	"golang.org/x/sys/unix"
)

// settle returns the present, once the coarse clock that stamps files has passed it.
// From then on, no write can repeat the change time of an older file.
func settle() time.Time {
	const longest = 50 * time.Millisecond // several ticks
	now := time.Now()
	for time.Since(now) < longest {
		var coarse unix.Timespec
		if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &coarse) == nil && coarse.Nano() > now.UnixNano() {
			return now
		}
		time.Sleep(time.Millisecond)
	}
	return now.Add(-time.Second)
}

// youngAt reports whether a write after that moment might leave the stamp as it is.
func (s stamp) youngAt(settled time.Time) bool {
	if s.changed%int64(time.Second) == 0 { // the file system may count whole seconds, or pairs of them
		settled = settled.Add(-2 * time.Second)
	}
	return s.changed >= settled.UnixNano()
}

// stampsMappedWrites reports whether a file system stamps a file at the first write to each clean page
// of a shared mapping. A tmpfs does not, and an overlay hides which file is mapped.
func stampsMappedWrites(fd int) bool {
	var status unix.Statfs_t
	if unix.Fstatfs(fd, &status) != nil {
		return false
	}
	switch uint32(status.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC:
		return true
	}
	return false
}

// protectPages sees to it that no mapping can write to a file unstamped, as it can to a page that is dirty already.
func protectPages(fd int) bool {
	// A read lease is granted only if nothing has the file open or mapped for writing, which spares the disk.
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); err == nil {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) // closing the file ends it too
		return true
	}
	return unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT) == nil
}
