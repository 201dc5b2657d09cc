package archive

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"time"
)

// Merge moves the staged file or folder from to the name to, by renames, making
// the parents of to. Both lie in root, on one file system.
//
// A folder is merged into a folder that is already there, which keeps its own
// mode and takes the staged one's time. Anything else that is there is replaced,
// to itself included; so a symlink is never followed, except among the parents of
// to, and there only within root.
//
// If a file would replace a folder, or a folder a file, nothing is moved.
// If a move fails, those before it are undone. A merge that was killed can be repeated, and moves the rest.
func Merge(root *os.Root, from, to string) error {
	from, to = path.Clean(from), path.Clean(to)
	m := &merger{root: root, stage: from, spares: from + sparesSuffix}
	if err := m.check(from, to); err != nil {
		return err
	}
	if err := root.MkdirAll(path.Dir(to), 0o755); errors.Is(err, fs.ErrExist) {
		return invalid("a parent of %.200q is not a folder", to)
	} else if err != nil {
		return err
	}
	if info, err := root.Lstat(from); err == nil && !info.IsDir() {
		return root.Rename(from, to)
	}
	return m.moveFolder(from, to)
}

// sparesSuffix names the folder, beside the staged one, that holds the replaced files until a merge is complete.
const sparesSuffix = ".replaced"

// moveFolder puts back what it has moved, if it cannot move all.
func (m *merger) moveFolder(from, to string) error {
	// Spares that are there are from a merge of the same folder that was killed.
	if err := errors.Join(RemoveAll(m.root, m.spares), m.root.Mkdir(m.spares, 0o700)); err != nil {
		return err
	}
	err := m.move(from, to)
	if err == nil {
		_ = RemoveAll(m.root, from) // only empty folders are left of it
	} else {
		for _, undo := range slices.Backward(m.undo) {
			err = errors.Join(err, undo())
		}
	}
	_ = RemoveAll(m.root, m.spares) // the merge's outcome stands
	return err
}

type merger struct {
	root          *os.Root
	stage, spares string
	undo          []func() error // for each step so far
}

// check looks for a clash between what is staged and what is in its place.
func (m *merger) check(from, to string) error {
	staged, present, err := m.inspect(from, to)
	switch {
	case err != nil:
		return err
	case to == m.stage, to == m.spares:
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

func (m *merger) move(from, to string) error {
	staged, present, err := m.inspect(from, to)
	switch {
	case err != nil:
		return err
	case present != nil && present.IsDir():
		m.undo = append(m.undo, func() error { m.setTime(to, present); return nil })
		if err := m.eachChild(from, to, m.move); err != nil {
			return err
		}
		m.setTime(to, staged)
		return nil
	case present != nil:
		return m.replace(from, to, staged)
	}
	if err := m.rename(from, to); err != nil {
		return err
	}
	m.undo = append(m.undo, func() error { return m.inParent(to, func() error { return RemoveAll(m.root, to) }) })
	return nil
}

// replace keeps the file or symlink at to among the spares, and moves from into its place.
func (m *merger) replace(from, to string, staged fs.FileInfo) error {
	spare := path.Join(m.spares, strconv.Itoa(len(m.undo)))
	// With a hard link the name is never missing. Not every file can have one.
	linked := !staged.IsDir() && m.root.Link(to, spare) == nil
	if !linked {
		if err := m.root.Rename(to, spare); err != nil {
			return err
		}
	}
	err := m.rename(from, to)
	if err == nil || !linked {
		m.undo = append(m.undo, func() error {
			return m.inParent(to, func() error { return errors.Join(RemoveAll(m.root, to), m.root.Rename(spare, to)) })
		})
	}
	return err
}

func (m *merger) rename(from, to string) error {
	// Moving a folder rewrites its "..", which takes write permission.
	mode, unlocked := unlock(m.root, from)
	if err := m.root.Rename(from, to); err != nil || !unlocked {
		return err
	}
	return m.root.Chmod(to, mode)
}

// setTime does its best: only a folder's owner may set its time, though others may write in it.
func (m *merger) setTime(folder string, like fs.FileInfo) {
	_ = m.root.Chtimes(folder, time.Time{}, like.ModTime())
}

// inParent makes a change with the folder above name writable meanwhile.
func (m *merger) inParent(name string, change func() error) error {
	mode, unlocked := unlock(m.root, path.Dir(name))
	err := change()
	if unlocked {
		err = errors.Join(err, m.root.Chmod(path.Dir(name), mode))
	}
	return err
}

// inspect describes both names. present is nil if there is nothing at to.
func (m *merger) inspect(from, to string) (staged, present fs.FileInfo, err error) {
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
func (m *merger) eachChild(from, to string, visit func(from, to string) error) (err error) {
	for _, folder := range []string{from, to} {
		if mode, unlocked := unlock(m.root, folder); unlocked {
			defer func() { err = errors.Join(err, m.root.Chmod(folder, mode)) }()
		}
	}
	names, err := Children(m.root, from)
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
