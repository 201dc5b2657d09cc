package archive

import (
	"errors"
	"io/fs"
	"os"
	"path"
)

// Merge moves the staged file or folder from to the name to, by renames, making
// the parents of to. Both lie in root, on one file system.
//
// A folder is merged into a folder that is already there, which keeps its own
// mode. Anything else that is there is replaced, to itself included; so a symlink
// is never followed, except among the parents of to, and there only within root.
// If a file would replace a folder, or a folder a file, nothing is moved.
func Merge(root *os.Root, from, to string) error {
	from, to = path.Clean(from), path.Clean(to)
	m := merger{root: root, stage: from}
	if err := m.check(from, to); err != nil {
		return err
	}
	if err := root.MkdirAll(path.Dir(to), 0o755); errors.Is(err, fs.ErrExist) {
		return invalid("a parent of %.200q is not a folder", to)
	} else if err != nil {
		return err
	}
	return m.move(from, to)
}

type merger struct {
	root  *os.Root
	stage string
}

// check looks for a clash between what is staged and what is in its place.
func (m merger) check(from, to string) error {
	staged, present, err := m.inspect(from, to)
	switch {
	case err != nil:
		return err
	case to == m.stage:
		return invalid("%.200q is the name of the staging folder", to)
	case present == nil, isSymlink(present):
		return nil
	case staged.IsDir() && present.IsDir():
		return m.eachChild(from, to, m.check)
	case staged.IsDir():
		return invalid("%.200q is a file, and a folder cannot replace it; remove it first", to)
	case present.IsDir():
		return invalid("%.200q is a folder, and a file cannot replace it; remove it first, or name a file inside it", to)
	}
	return nil
}

func (m merger) move(from, to string) error {
	staged, present, err := m.inspect(from, to)
	switch {
	case err != nil:
		return err
	case !staged.IsDir():
		return m.root.Rename(from, to)
	case present != nil && present.IsDir():
		if err := m.eachChild(from, to, m.move); err != nil {
			return err
		}
		return m.root.Remove(from)
	case present != nil:
		if err := m.root.Remove(to); err != nil {
			return err
		}
	}
	// Moving a folder rewrites its "..", which takes write permission.
	mode, unlocked := unlock(m.root, from)
	if err := m.root.Rename(from, to); err != nil || !unlocked {
		return err
	}
	return m.root.Chmod(to, mode)
}

// inspect describes both names. present is nil if there is nothing at to.
func (m merger) inspect(from, to string) (staged, present fs.FileInfo, err error) {
	if staged, err = m.root.Lstat(from); err != nil {
		return nil, nil, err
	}
	present, err = m.root.Lstat(to)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, invalid("cannot write to %.200q: %v", to, errors.Unwrap(err))
	}
	return staged, present, nil
}

// eachChild calls visit for each child of from, with both folders writable meanwhile.
func (m merger) eachChild(from, to string, visit func(from, to string) error) (err error) {
	for _, folder := range []string{from, to} {
		if mode, unlocked := unlock(m.root, folder); unlocked {
			defer func() { err = errors.Join(err, m.root.Chmod(folder, mode)) }()
		}
	}
	names, err := children(m.root, from)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := visit(path.Join(from, name), path.Join(to, name)); err != nil {
			return err
		}
	}
	return nil
}
