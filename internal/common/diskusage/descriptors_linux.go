package diskusage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// eachDescriptor calls visit with a link in /proc for each descriptor of a process, and with a path that the process's user owns.
func eachDescriptor(pid int, visit func(path, process string)) {
	dir := "/proc/" + strconv.Itoa(pid) + "/fd/"
	descriptors, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrPermission) {
		eachCopiedDescriptor(pid, func(path string) { visit(path, dir) })
	}
	for _, descriptor := range descriptors {
		visit(dir+descriptor.Name(), dir)
	}
}

// eachCopiedDescriptor is for another user's process in a user namespace of ours, whose
// folder of descriptors is closed to us. It takes Linux 5.14, and the right to trace the process.
func eachCopiedDescriptor(pid int, visit func(path string)) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(process) }()
	descriptors, _ := os.ReadDir("/proc/" + strconv.Itoa(pid) + "/fdinfo")
	for _, descriptor := range descriptors {
		number, _ := strconv.Atoi(descriptor.Name())
		fd, err := unix.PidfdGetfd(process, number, 0)
		if err != nil {
			continue
		}
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG {
			visit("/proc/self/fd/" + strconv.Itoa(fd))
			_ = unix.Close(fd)
		} else {
			go func() { _ = unix.Close(fd) }() // ours may have become the last copy of a socket that lingers
		}
	}
}

func isOnOverlay(path string) bool {
	var system unix.Statfs_t
	return unix.Statfs(path, &system) == nil && system.Type == unix.OVERLAYFS_SUPER_MAGIC
}

// inOwnNamespace reports whether a process has a user namespace other than ours, and one of our users exists in it.
func inOwnNamespace(pid int, uid uint32) bool {
	theirs, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/uid_map") // empty if it has ended
	if ours, err := os.ReadFile("/proc/self/uid_map"); err != nil || bytes.Equal(ours, theirs) {
		return false
	}
	for line := range bytes.Lines(theirs) {
		var inside, first, count uint64
		if _, err := fmt.Sscan(string(line), &inside, &first, &count); err == nil && first <= uint64(uid) && uint64(uid) < first+count {
			return true
		}
	}
	return false
}
