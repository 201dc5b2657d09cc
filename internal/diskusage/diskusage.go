// Package diskusage measures folders that a sandbox may be changing, from outside it.
package diskusage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// entryBytes is the least that anything counts for, so that empty files cannot use up the inodes.
	entryBytes = 512
	// maxDepth keeps the walk within the limit on open files.
	maxDepth = 512
	// Unbounded is the size of what is nested too deeply to measure.
	Unbounded = 1 << 60
)

// Of returns the bytes of disk that folders and all below them take up. It
// follows no symlink, counts a file with several names once, and takes a folder
// that is missing as empty. One that it may not read is an fs.ErrPermission.
func Of(ctx context.Context, folders ...string) (int64, error) {
	w := walk{ctx: ctx, linked: map[uint64]struct{}{}}
	for _, folder := range folders {
		if err := w.folder(unix.AT_FDCWD, folder, 0); err != nil {
			return 0, fmt.Errorf("measure %s: %w", folder, err)
		}
	}
	return min(w.bytes, Unbounded), nil
}

type walk struct {
	ctx    context.Context
	bytes  int64
	linked map[uint64]struct{}
}

// folder goes by descriptors, so that no path is too long and none can be swapped under it.
func (w *walk) folder(parent int, name string, depth int) error {
	if depth > maxDepth {
		w.bytes = Unbounded
		return nil
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return unlessChanged(err)
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	for w.ctx.Err() == nil {
		names, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return unlessChanged(err)
		}
		for _, name := range names {
			if err := w.entry(fd, name, depth); err != nil {
				return err
			}
		}
	}
	return w.ctx.Err()
}

func (w *walk) entry(parent int, name string, depth int) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return unlessChanged(err)
	}
	size, isFolder := stat.Blocks*512, stat.Mode&unix.S_IFMT == unix.S_IFDIR
	if !isFolder && stat.Nlink > 1 {
		if _, seen := w.linked[stat.Ino]; seen {
			size = 0
		}
		w.linked[stat.Ino] = struct{}{}
	}
	if w.bytes += max(size, entryBytes); isFolder {
		return w.folder(parent, name, depth+1)
	}
	return nil
}

// unlessChanged ignores the errors of a name that has been removed or replaced meanwhile.
func unlessChanged(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil
	}
	return err
}
