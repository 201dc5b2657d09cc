package diskusage

import (
	"os"
	"strconv"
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
		dir := "/proc/" + strconv.Itoa(pid) + "/fd/"
		descriptors, _ := os.ReadDir(dir)
		for _, descriptor := range descriptors {
			path := dir + descriptor.Name()
			var file, link unix.Stat_t
			if unix.Stat(path, &file) != nil || file.Dev != home.Dev || file.Mode&unix.S_IFMT != unix.S_IFREG || unix.Lstat(path, &link) != nil {
				continue
			}
			// The link's mode is that of the descriptor, and its owner the process's.
			if link.Mode&unix.S_IWUSR != 0 || file.Nlink == 0 && file.Uid == link.Uid {
				files[file.Ino] = openFile{file, CreationTime(unix.AT_FDCWD, path, 0)}
			}
		}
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
