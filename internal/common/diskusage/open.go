package diskusage

import (
	"time"

	"golang.org/x/sys/unix"
)

// OpenFiles holds, by inode, files that a walk of a sandbox's folders may miss.
type OpenFiles map[uint64]openFile

type openFile struct {
	stat    unix.Stat_t
	created time.Time
}

// OpenBy returns the files on the file system of disk that some processes are
// writing to, or have deleted and hold open. It skips what /proc does not show.
func OpenBy(pids []int, disk string) OpenFiles {
	var home unix.Stat_t
	if len(pids) == 0 || unix.Stat(disk, &home) != nil {
		return nil
	}
	files := OpenFiles{}
	for _, pid := range pids {
		eachDescriptor(pid, func(path, process string) {
			var file unix.Stat_t
			if unix.Stat(path, &file) != nil || file.Mode&unix.S_IFMT != unix.S_IFREG {
				return
			}
			// A writable root is a device of its own. Its files that have names are found in its upper folder.
			if file.Dev != home.Dev && (file.Nlink > 0 || !isOnOverlay(path)) {
				return
			}
			// The link's mode is that of the descriptor. What the host's users have deleted is not the sandbox's.
			var link, holder unix.Stat_t
			if unix.Lstat(path, &link) != nil || unix.Stat(process, &holder) != nil {
				return
			}
			if link.Mode&unix.S_IWUSR != 0 || file.Nlink == 0 && (file.Uid == holder.Uid || inOwnNamespace(pid, file.Uid)) {
				files[file.Ino] = openFile{file, CreationTime(unix.AT_FDCWD, path, 0)}
			}
		})
	}
	return files
}

// DeletedBytes returns what those of the files take up that have no name.
func (files OpenFiles) DeletedBytes() (total int64) {
	for _, file := range files {
		if file.stat.Nlink == 0 {
			total += file.stat.Blocks * 512
		}
	}
	return total
}
