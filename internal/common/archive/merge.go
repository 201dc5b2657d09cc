package archive

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Merge moves the staged file or folder from to the name to, by renames, making
// the parents of to. Both lie in root, on one file system.
//
// A folder is merged into a folder that is already there, which keeps its own
// mode and takes the staged one's time. Anything else that is there is replaced,
// to itself included; so a symlink is never followed, except among the parents of
// to, and there only within root.
//
// surplus names what is first taken out of the folder at to. The folders that it lay in keep their times.
//
// If a file would replace a folder, or a folder a file, nothing is moved.
// If a move fails, those before it are undone. A merge that was killed can be repeated, and moves the rest.
func Merge(root *os.Root, from, to string, surplus ...string) error {
	from, to = path.Clean(from), path.Clean(to)
	staged, err := root.Lstat(from)
	if err != nil {
		return err
	}
	if _, err := root.Lstat(to); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return cannotWrite(to, err)
	}
	if err := root.MkdirAll(path.Dir(to), 0o755); errors.Is(err, fs.ErrExist) {
		return invalid("a parent of %.200q is not a folder", to)
	} else if err != nil {
		return err
	}
	fromParent, err := root.OpenRoot(path.Dir(from))
	if err != nil {
		return err
	}
	defer fromParent.Close()
	toParent, err := root.OpenRoot(path.Dir(to))
	if err != nil {
		return err
	}
	defer toParent.Close()
	m := &merger{
		root: root, stage: from, spares: from + sparesSuffix,
		source: cursorAt(fromParent, from), target: cursorAt(toParent, to), spare: cursorAt(fromParent, from),
	}
	defer m.source.close()
	defer m.target.close()
	defer m.spare.close()
	if err := m.check(from, to); err != nil {
		return err
	}
	if !staged.IsDir() {
		return root.Rename(from, to)
	}
	return m.moveFolder(from, to, surplus)
}

func cannotWrite(name string, err error) error {
	return invalid("cannot write to %.200q: %v", name, errors.Unwrap(err))
}

// sparesSuffix names the folder, beside the staged one, that holds the replaced files until a merge is complete.
const sparesSuffix = ".replaced"

// moveFolder puts back what it has moved, if it cannot move all.
func (m *merger) moveFolder(from, to string, surplus []string) error {
	// Spares that are there are from a merge of the same folder that was killed.
	if err := errors.Join(RemoveAll(m.root, m.spares), m.root.Mkdir(m.spares, 0o700)); err != nil {
		return err
	}
	err := m.takeOutAll(to, surplus)
	if err == nil {
		err = m.move(from, to)
	}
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
	// Each of these stays in one tree: the staged one, the one that is merged into, and the spares.
	source, target, spare *cursor
	undo                  []func() error // for each step so far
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
	if err := rename(m.source, from, m.target, to); err != nil {
		return err
	}
	m.undo = append(m.undo, func() error { return m.inParent(to, func() error { return m.target.in(to, RemoveAll) }) })
	return nil
}

// replace keeps the file or symlink at to among the spares, and moves from into its place.
func (m *merger) replace(from, to string, staged fs.FileInfo) error {
	spare := path.Join(m.spares, strconv.Itoa(len(m.undo)))
	// With a hard link the name is never missing. Not every file can have one.
	linked := !staged.IsDir() && between("link", link, m.target, to, m.spare, spare) == nil
	if !linked {
		if err := between("rename", unix.Renameat, m.target, to, m.spare, spare); err != nil {
			return err
		}
	}
	err := rename(m.source, from, m.target, to)
	if err == nil || !linked {
		m.undo = append(m.undo, func() error {
			return m.inParent(to, func() error {
				return errors.Join(m.target.in(to, RemoveAll), between("rename", unix.Renameat, m.spare, spare, m.target, to))
			})
		})
	}
	return err
}

func (m *merger) takeOutAll(folder string, names []string) error {
	for _, name := range names {
		if !filepath.IsLocal(name) || path.Clean(name) == "." {
			return invalid("%.200q is not in the folder", name)
		}
		if err := m.takeOut(path.Join(folder, name)); err != nil && !isGone(err) {
			return err
		}
	}
	return nil
}

// takeOut moves name among the spares.
func (m *merger) takeOut(name string) error {
	spare := path.Join(m.spares, strconv.Itoa(len(m.undo)))
	parent, err := m.target.lstat(path.Dir(name))
	if err != nil {
		return err
	}
	shift := func(source *cursor, from string, target *cursor, to string) error {
		defer m.setTime(path.Dir(name), parent)
		return m.inParent(name, func() error { return rename(source, from, target, to) })
	}
	if err := shift(m.target, name, m.spare, spare); err != nil {
		return err
	}
	m.undo = append(m.undo, func() error { return shift(m.spare, spare, m.target, name) })
	return nil
}

func link(fromFolder int, from string, toFolder int, to string) error {
	return unix.Linkat(fromFolder, from, toFolder, to, 0)
}

func rename(source *cursor, from string, target *cursor, to string) error {
	// Moving a folder rewrites its "..", which takes write permission.
	mode, unlocked := source.unlock(from)
	err := between("rename", unix.Renameat, source, from, target, to)
	switch {
	case !unlocked:
		return err
	case err != nil:
		return errors.Join(err, source.chmod(from, mode))
	}
	return target.chmod(to, mode)
}

// setTime does its best: only a folder's owner may set its time, though others may write in it.
func (m *merger) setTime(folder string, like fs.FileInfo) {
	_ = m.target.in(folder, func(parent *os.Root, base string) error { return parent.Chtimes(base, time.Time{}, like.ModTime()) })
}

// inParent makes a change with the folder above name writable meanwhile.
func (m *merger) inParent(name string, change func() error) error {
	parent := path.Dir(name)
	if !strings.HasPrefix(parent, m.target.prefix) { // name is the top, which was moved only if this is writable
		return change()
	}
	mode, unlocked := m.target.unlock(parent)
	err := change()
	if unlocked {
		err = errors.Join(err, m.target.chmod(parent, mode))
	}
	return err
}

// inspect describes both names. present is nil if there is nothing at to.
func (m *merger) inspect(from, to string) (staged, present fs.FileInfo, err error) {
	if staged, err = m.source.lstat(from); err != nil {
		return nil, nil, err
	}
	present, err = m.target.lstat(to)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, cannotWrite(to, err)
	}
	return staged, present, nil
}

// eachChild calls visit for each child of from, with both folders writable meanwhile.
func (m *merger) eachChild(from, to string, visit func(from, to string) error) (err error) {
	if mode, unlocked := m.source.unlock(from); unlocked {
		defer func() { err = errors.Join(err, m.source.chmod(from, mode)) }()
	}
	if mode, unlocked := m.target.unlock(to); unlocked {
		defer func() { err = errors.Join(err, m.target.chmod(to, mode)) }()
	}
	names, err := m.source.children(from)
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
