// Package diskusage measures folders that a sandbox may be changing, from outside it.
package diskusage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// entryBytes is the least that anything counts for, so that empty files cannot use up the inodes.
	entryBytes = 512
	// maxOpenFolders keeps the walk within the limit on open files, and maxDepth within that on its stack.
	maxOpenFolders = 512
	maxDepth       = 100_000
	// Unbounded is the size of what is nested too deeply to measure.
	Unbounded = 1 << 60
)

// Of returns the bytes of disk that folders and all below them take up. It
// follows no symlink, counts a file with several names once, and takes a folder
// that is missing as empty. One that it may not read is an fs.ErrPermission.
func Of(ctx context.Context, folders ...string) (int64, error) {
	usage, err := Measure(ctx, folders, nil, time.Time{})
	switch {
	case err != nil:
		return 0, err
	case usage.TooDeep:
		return Unbounded, nil
	}
	return min(usage.Total[Bytes], Unbounded), nil
}

// An Amount is some of each thing that a file system can run out of.
type Amount [2]int64

// The indexes of an Amount.
const (
	Bytes = iota
	Inodes
)

func (a *Amount) add(bytes int64) {
	a[Bytes] += bytes
	a[Inodes]++
}

// A Usage is what some files take up. Changed and Created are the parts of
// Total in files that were changed, or created, since some time.
type Usage struct {
	Total, Changed, Created Amount
	// TooDeep says that folders were left out for being nested too deeply.
	TooDeep bool
}

// Measure counts as Of does, and adds those of the open files that are not in
// the folders; it changes open. With a zero since it fills in only the total.
// With an fs.ErrPermission it returns what it could read.
func Measure(ctx context.Context, folders []string, open OpenFiles, since time.Time) (Usage, error) {
	w := walk{ctx: ctx, since: since, open: open, linked: map[uint64]struct{}{}}
	for _, folder := range folders {
		err := w.folder(&descriptor{fd: unix.AT_FDCWD}, folder, 0)
		if errors.Is(err, errTooDeep) {
			w.usage.TooDeep = true
		} else if err != nil {
			return Usage{}, fmt.Errorf("measure %s: %w", folder, err)
		}
	}
	for _, file := range open {
		w.count(file.stat.Blocks*512, &file.stat, func() time.Time { return file.created })
	}
	if w.denied != nil {
		return w.usage, fmt.Errorf("measure %s: %w", folders[0], w.denied)
	}
	return w.usage, nil
}

type walk struct {
	ctx    context.Context
	since  time.Time
	open   OpenFiles
	usage  Usage
	linked map[uint64]struct{}
	denied error
}

func (w *walk) count(bytes int64, stat *unix.Stat_t, created func() time.Time) {
	bytes = max(bytes, entryBytes)
	w.usage.Total.add(bytes)
	if w.since.IsZero() || time.Unix(stat.Ctim.Unix()).Before(w.since) {
		return
	}
	w.usage.Changed.add(bytes)
	if !created().Before(w.since) {
		w.usage.Created.add(bytes)
	}
}

var errTooDeep = errors.New("the folders are nested too deeply, or were moved during the walk")

// A descriptor is an open folder, which a deep walk closes and opens again.
type descriptor struct {
	fd   int
	file *os.File
}

func (d *descriptor) open(parent *descriptor, name string) (err error) {
	d.fd, err = unix.Openat(parent.fd, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		d.file = os.NewFile(uintptr(d.fd), name)
	}
	return err
}

// closedDuring closes d while f runs, and then finds it again as the parent of child.
func (d *descriptor) closedDuring(child *descriptor, f func() error) error {
	before, err := d.file.Stat()
	if err != nil {
		return err
	}
	d.file.Close()
	if err := f(); err != nil {
		return err
	}
	if d.open(child, "..") != nil {
		return errTooDeep
	}
	if after, err := d.file.Stat(); err != nil || !os.SameFile(before, after) {
		return errTooDeep
	}
	return nil
}

// folder goes by descriptors, so that no path is too long and none can be swapped under it.
func (w *walk) folder(parent *descriptor, name string, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	dir := &descriptor{}
	if err := dir.open(parent, name); err != nil {
		return w.filter(err)
	}
	defer func() { dir.file.Close() }()
	folders, err := w.entries(dir)
	if err != nil || len(folders) == 0 {
		return err
	}
	descend := func() error {
		for _, name := range folders {
			if err := w.folder(dir, name, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	if depth > maxOpenFolders {
		return parent.closedDuring(dir, descend)
	}
	return descend()
}

// entries counts what is in dir, and returns the names of the folders among it.
func (w *walk) entries(dir *descriptor) (folders []string, _ error) {
	for w.ctx.Err() == nil {
		names, err := dir.file.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return folders, nil
		} else if err != nil {
			return folders, w.filter(err)
		}
		for _, name := range names {
			isFolder, err := w.entry(dir.fd, name)
			if err != nil {
				return nil, err
			}
			if isFolder {
				folders = append(folders, name)
			}
		}
	}
	return nil, w.ctx.Err()
}

func (w *walk) entry(parent int, name string) (isFolder bool, _ error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return false, w.filter(err)
	}
	size, isFolder := stat.Blocks*512, stat.Mode&unix.S_IFMT == unix.S_IFDIR
	if !isFolder && stat.Nlink > 1 {
		if _, seen := w.linked[stat.Ino]; seen {
			size = 0
		}
		w.linked[stat.Ino] = struct{}{}
	}
	delete(w.open, stat.Ino)
	w.count(size, &stat, func() time.Time { return CreationTime(parent, name, unix.AT_SYMLINK_NOFOLLOW) })
	return isFolder, nil
}

// filter ignores the errors of a name that has been removed or replaced meanwhile, and puts off that of a closed folder.
func (w *walk) filter(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		w.denied = err
		return nil
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil
	}
	return err
}
