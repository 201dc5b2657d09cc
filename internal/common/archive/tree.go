package archive

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
)

// RemoveAll removes name and all beneath it, read-only folders included. It
// removes a symlink, not its target. A name that does not exist is no error.
func RemoveAll(root *os.Root, name string) error {
	name = path.Clean(name)
	if err := root.RemoveAll(name); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	unlockTree(root, name)
	return root.RemoveAll(name)
}

func unlockTree(root *os.Root, name string) {
	if info, err := root.Lstat(name); err != nil || !info.IsDir() {
		return
	}
	unlock(root, name)
	names, _ := children(root, name) // the removal reports what stays out of reach
	for _, child := range names {
		unlockTree(root, path.Join(name, child))
	}
}

// unlock gives a folder's owner full access. If that took a change, it returns
// the mode to restore. If it fails, so will the step that needed the access.
func unlock(root *os.Root, folder string) (mode fs.FileMode, changed bool) {
	info, err := root.Lstat(folder)
	if err != nil || !info.IsDir() || info.Mode()&0o700 == 0o700 {
		return 0, false
	}
	return info.Mode(), root.Chmod(folder, info.Mode()|0o700) == nil
}

// children returns the names in a folder, sorted. Unlike io/fs, it takes names
// that are not UTF-8.
func children(root *os.Root, folder string) ([]string, error) {
	f, err := root.OpenFile(folder, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

func isSymlink(info fs.FileInfo) bool { return info.Mode()&fs.ModeSymlink != 0 }
