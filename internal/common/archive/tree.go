package archive

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
)

// maxOpenFolders is how deep a removal goes before it moves the rest to the top.
const maxOpenFolders = 32

// RemoveAll removes name and all beneath it, read-only folders included, with few descriptors
// at any depth. It removes a symlink, not its target. A name that does not exist is no error.
func RemoveAll(root *os.Root, name string) error {
	if path.Clean(name) == "." {
		return &fs.PathError{Op: "remove", Path: name, Err: syscall.EINVAL}
	}
	return (&remover{}).remove(root, path.Clean(name), nil)
}

// RemovePath is RemoveAll for a path whose parent can be trusted, or is missing.
func RemovePath(name string) error {
	parent, err := os.OpenRoot(path.Dir(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer parent.Close()
	return RemoveAll(parent, path.Base(name))
}

// Empty removes what some folders hold, as RemoveAll does.
func Empty(folders ...string) (err error) {
	for _, folder := range folders {
		parent, openErr := os.OpenRoot(path.Dir(folder))
		if openErr != nil {
			return openErr
		}
		unlock(parent, path.Base(folder))
		err = cmp.Or(err, (&remover{}).empty(parent, path.Base(folder), nil))
		parent.Close()
	}
	return err
}

// A remover removes one tree. os.RemoveAll would hold a descriptor for each level of it.
type remover struct {
	top     *os.Root
	hoisted []string // folders that were moved into top, and have yet to be removed
}

// remove takes the path from r.top to name, which is empty for the top itself.
func (r *remover) remove(parent *os.Root, name string, trail []string) error {
	err := parent.Remove(name)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if info, statErr := parent.Lstat(name); statErr != nil || !info.IsDir() {
		return err
	}
	unlock(parent, name)
	if len(trail) == maxOpenFolders {
		hoisted := "." + rand.Text()
		r.hoisted = append(r.hoisted, hoisted)
		return r.top.Rename(path.Join(trail...), hoisted)
	}
	if err := r.empty(parent, name, trail); err != nil {
		return err
	}
	return parent.Remove(name)
}

// empty removes all that it can, and returns the first error.
func (r *remover) empty(parent *os.Root, name string, trail []string) error {
	dir, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	if len(trail) == 0 {
		r.top = dir
	}
	names, err := Children(dir, ".")
	for len(names) > 0 {
		err = cmp.Or(err, r.remove(dir, names[0], append(trail, names[0])))
		names = names[1:]
		if dir == r.top {
			names, r.hoisted = append(names, r.hoisted...), nil
		}
	}
	return err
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

// Children returns the names in a folder, sorted. Unlike io/fs, it takes names
// that are not UTF-8.
func Children(root *os.Root, folder string) ([]string, error) {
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
