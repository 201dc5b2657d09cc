package process

import (
	"bytes"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func inspectFilter(pid int, except os.FileInfo) Filters {
	stdin := "/proc/" + strconv.Itoa(pid) + "/fd/0"
	if target, _ := os.Readlink(stdin); !strings.HasPrefix(target, "pipe:") {
		return Filters{}
	}
	if info, err := os.Stat(stdin); err != nil || except != nil && os.SameFile(info, except) {
		return Filters{}
	}
	fd, err := unix.Open(stdin, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return Filters{}
	}
	defer func() { _ = unix.Close(fd) }()
	pipe := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	if _, err := unix.Poll(pipe, 0); err != nil || pipe[0].Revents&unix.POLLHUP == 0 {
		return Filters{}
	}
	return Filters{Found: true, Unread: pipe[0].Revents&unix.POLLIN != 0, Computing: isComputing(pid), Foreground: !ignoresInterrupts(pid)}
}

// ignoresInterrupts is true of all that a script starts with &.
func ignoresInterrupts(pid int) bool {
	status, _ := readProc(pid, "status")
	_, rest, _ := strings.Cut(string(status), "\nSigIgn:\t")
	mask, _, _ := strings.Cut(rest, "\n")
	ignored, _ := strconv.ParseUint(mask, 16, 64) // it is empty if the process has ended
	return ignored&(1<<(unix.SIGINT-1)) != 0
}

// isComputing reports whether any of a process's threads runs, or waits for a disk.
func isComputing(pid int) bool {
	threads, _ := os.ReadDir("/proc/" + strconv.Itoa(pid) + "/task")
	for _, thread := range threads {
		stat, _ := readProc(pid, "task/"+thread.Name()+"/stat")
		afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
		if bytes.HasPrefix(afterName, []byte(" R")) || bytes.HasPrefix(afterName, []byte(" D")) {
			return true
		}
	}
	return false
}
