package files

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"os/signal"
	"path"
	"syscall"
	"time"
)

func (a anywhere) move(from, to string) error {
	source, err := a.existing(from)
	if err != nil {
		return err
	}
	target, err := a.resolveTree(to, keepLast)
	if err != nil {
		return err
	}
	if _, inside := beneath(source, path.Dir(target)); inside {
		return invalid("cannot move %.200q into itself", from)
	}
	return rename(source, target)
}

// rename makes the parents of to. Across mounts it copies, and to still appears whole or not at all.
func rename(from, to string) error {
	signal.Ignore(StopSignal)
	folder, _ := path.Split(to)
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	if err := os.Rename(from, to); !errors.Is(err, syscall.EXDEV) {
		return err
	}
	drafts, err := os.MkdirTemp(folder, ".sandyard-move-")
	if err != nil {
		return err
	}
	defer func() { _ = inParent(drafts, workspace.remove) }() // the move's outcome stands
	if err := copyTree(from, drafts+"/draft"); err != nil {
		return err
	}
	if err := os.Rename(drafts+"/draft", to); err != nil {
		return err
	}
	return inParent(from, workspace.remove)
}

// copyTree keeps modes, times and symlinks.
func copyTree(from, to string) error {
	info, err := os.Lstat(from)
	if err != nil {
		return err
	}
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		target, err := os.Readlink(from)
		return cmp.Or(err, os.Symlink(target, to))
	case fs.ModeDir:
		children, readErr := os.ReadDir(from)
		err = cmp.Or(readErr, os.Mkdir(to, 0o700))
		for _, child := range children {
			if err == nil {
				err = copyTree(from+"/"+child.Name(), to+"/"+child.Name())
			}
		}
	case 0:
		err = copyFile(from, to)
	default:
		err = invalid("%.200q is not a file, a folder or a symlink, so it cannot move to another mount", from)
	}
	return cmp.Or(err, os.Chtimes(to, time.Time{}, info.ModTime()), os.Chmod(to, info.Mode().Perm()))
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return inParent(to, func(parent workspace, base string) error { return parent.stageFile(base, source) })
}
