package confine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// fillVolume copies to a new sandbox's volume what it would hide of the image, but for temporary files.
func fillVolume(root *Root, image *os.Root, mounts []Mount) error {
	for _, m := range mounts {
		if !m.Volume {
			continue
		}
		volume := "/proc/self/fd/" + strconv.Itoa(m.Tree)
		if !root.Writable { // it may have been writable before
			if err := os.Chown(volume, UID, UID); err != nil {
				return err
			}
		}
		if !root.New || strings.HasSuffix(m.Target, Temp) || !isRealFolder(image, inRoot(m.Target)) {
			continue
		}
		if err := copyFolder(filepath.Join(stagedImage, m.Target), volume, root.Writable); err != nil {
			return fmt.Errorf("copy the image's %s to the volume: %w", m.Target, err)
		}
	}
	return nil
}

func isRealFolder(image *os.Root, path string) bool {
	if parent := filepath.Dir(path); parent != "." && !isRealFolder(image, parent) {
		return false
	}
	info, err := image.Lstat(path)
	return err == nil && info.IsDir()
}

// A copier copies a tree, and leaves alone any name that the destination has already.
type copier struct {
	from, to   *os.Root
	keepOwners bool
	copied     map[uint64]string // the files with several names, by inode
}

func copyFolder(from, to string, keepOwners bool) (err error) {
	c := copier{keepOwners: keepOwners, copied: map[uint64]string{}}
	if c.from, err = os.OpenRoot(from); err != nil {
		return err
	}
	defer c.from.Close()
	if c.to, err = os.OpenRoot(to); err != nil {
		return err
	}
	defer c.to.Close()
	return c.entries(".")
}

func (c copier) entries(folder string) error {
	dir, err := c.from.Open(folder)
	if err != nil {
		return err
	}
	names, err := dir.Readdirnames(-1)
	dir.Close()
	for _, name := range names {
		if err := c.entry(filepath.Join(folder, name)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return err
}

func (c copier) entry(path string) error {
	info, err := c.from.Lstat(path)
	if err != nil {
		return err
	}
	stat, _ := info.Sys().(*syscall.Stat_t)
	switch info.Mode().Type() {
	case fs.ModeDir:
		if err = c.to.Mkdir(path, 0o700); err == nil {
			err = c.entries(path)
		}
	case fs.ModeSymlink:
		var target string
		if target, err = c.from.Readlink(path); err == nil {
			err = c.to.Symlink(target, path)
		}
	case 0:
		if first, ok := c.copied[stat.Ino]; ok && stat.Nlink > 1 && c.isSameFile(first, info) {
			return c.to.Link(first, path)
		}
		if err = c.file(path); err == nil && stat.Nlink > 1 {
			c.copied[stat.Ino] = path
		}
	default:
		return nil
	}
	if err == nil && c.keepOwners {
		err = c.to.Lchown(path, int(stat.Uid), int(stat.Gid))
	}
	if err != nil || info.Mode().Type() == fs.ModeSymlink {
		return err
	}
	return errors.Join(c.to.Chmod(path, info.Mode().Perm()), c.to.Chtimes(path, info.ModTime(), info.ModTime()))
}

// isSameFile also compares devices, of which an overlay may show several.
func (c copier) isSameFile(path string, info fs.FileInfo) bool {
	other, err := c.from.Lstat(path)
	return err == nil && os.SameFile(info, other)
}

func (c copier) file(path string) error {
	from, err := c.from.Open(path)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := c.to.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}
