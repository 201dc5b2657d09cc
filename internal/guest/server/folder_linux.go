package server

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// holdFolder reads the links in an absolute path as text, and lets the kernel follow none. With a mode it makes what is missing.
// openat2 could do this, but the sandbox's filter may refuse that.
func holdFolder(path string, mode fs.FileMode) (folder, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Open("/", flags, 0)
	if err != nil {
		return folder{}, err
	}
	for name := range strings.FieldsFuncSeq(withoutLinks(path), func(r rune) bool { return r == '/' }) {
		next, err := unix.Openat(fd, name, flags, 0)
		if errors.Is(err, unix.ENOENT) && mode != 0 {
			_ = unix.Mkdirat(fd, name, uint32(mode)) // if it fails, so does the open
			next, err = unix.Openat(fd, name, flags, 0)
		}
		_ = unix.Close(fd)
		if err != nil {
			return folder{}, err
		}
		fd = next
	}
	return folder{path: "/proc/self/fd/" + strconv.Itoa(fd), held: os.NewFile(uintptr(fd), path)}, nil
}

// withoutLinks resolves as much of a path as exists.
func withoutLinks(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil || path == filepath.Dir(path) {
		return resolved
	}
	return filepath.Join(withoutLinks(filepath.Dir(path)), filepath.Base(path))
}
