package archive

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// maxDepth is how many names a path within a folder may have.
	maxDepth = 256
	// keepEvery says which of the folders above a cursor stay open.
	keepEvery = 16
)

// checkName refuses a clean path that is too long or too deep.
func checkName(name string) error {
	switch {
	case len(name) > wire.MaxPathBytes:
		return wire.Errorf(wire.CodeTooLarge, "the path that starts %.80q has %d bytes; the limit is %d", name, len(name), wire.MaxPathBytes)
	case strings.Count(name, "/") >= maxDepth:
		return wire.Errorf(wire.CodeTooLarge, "the path that starts %.80q is deeper than the limit of %d levels; make an archive of the folder, and move that", name, maxDepth)
	}
	return nil
}

// A cursor moves through a tree in a few steps for each entry, and with few descriptors.
// An os.Root alone opens every folder on the way, for each call.
type cursor struct {
	root   *os.Root
	prefix string       // what the paths that it is given call root, with a slash; empty if they are relative to root
	open   []openFolder // each lies within the one before
}

type openFolder struct {
	prefix string // its path, and a slash
	*os.Root
}

// cursorAt returns a cursor for all that is in parent, which is the folder above a clean path.
func cursorAt(parent *os.Root, name string) *cursor {
	prefix, _ := path.Split(name)
	return &cursor{root: parent, prefix: prefix}
}

// in calls step with the folder that holds a clean path, and the path's last name. step must not use the cursor.
func (c *cursor) in(name string, step func(parent *os.Root, base string) error) error {
	prefix, base := path.Split(name)
	parent, err := c.moveTo(prefix)
	if err == nil {
		err = step(parent, base)
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path == base {
		failed.Path = name
	}
	return err
}

func (c *cursor) moveTo(prefix string) (*os.Root, error) {
	for !strings.HasPrefix(prefix, c.top().prefix) {
		c.pop()
	}
	for at := c.top(); at.prefix != prefix; at = c.top() {
		name, _, _ := strings.Cut(prefix[len(at.prefix):], "/")
		next, err := at.OpenRoot(name)
		if err != nil {
			return nil, err
		}
		if len(c.open) > 0 && strings.Count(at.prefix, "/")%keepEvery != 0 {
			c.pop()
		}
		c.open = append(c.open, openFolder{prefix[:len(at.prefix)+len(name)+1], next})
	}
	return c.top().Root, nil
}

func (c *cursor) top() openFolder {
	if len(c.open) == 0 {
		return openFolder{c.prefix, c.root}
	}
	return c.open[len(c.open)-1]
}

func (c *cursor) pop() {
	c.top().Close()
	c.open = c.open[:len(c.open)-1]
}

func (c *cursor) close() {
	for len(c.open) > 0 {
		c.pop()
	}
}

func (c *cursor) lstat(name string) (info fs.FileInfo, err error) {
	err = c.in(name, func(parent *os.Root, base string) (err error) {
		info, err = parent.Lstat(base)
		return err
	})
	return info, err
}

func (c *cursor) children(folder string) (names []string, err error) {
	err = c.in(folder, func(parent *os.Root, base string) (err error) {
		names, err = Children(parent, base)
		return err
	})
	return names, err
}

func (c *cursor) chmod(name string, mode fs.FileMode) error {
	return c.in(name, func(parent *os.Root, base string) error { return parent.Chmod(base, mode) })
}

func (c *cursor) unlock(folder string) (mode fs.FileMode, changed bool) {
	_ = c.in(folder, func(parent *os.Root, base string) error { // the step that needed the access fails too
		mode, changed = unlock(parent, base)
		return nil
	})
	return mode, changed
}

// between makes a system call, such as renameat, on a path of one cursor and a path of another.
func between(op string, call func(int, string, int, string) error, source *cursor, from string, target *cursor, to string) error {
	return source.inDescriptor(from, func(fromFolder int, fromBase string) error {
		return target.inDescriptor(to, func(toFolder int, toBase string) error {
			err := call(fromFolder, fromBase, toFolder, toBase)
			for errors.Is(err, syscall.EINTR) {
				err = call(fromFolder, fromBase, toFolder, toBase)
			}
			if err != nil {
				return &os.LinkError{Op: op, Old: from, New: to, Err: err}
			}
			return nil
		})
	})
}

func (c *cursor) inDescriptor(name string, step func(parent int, base string) error) error {
	return c.in(name, func(parent *os.Root, base string) error {
		folder, err := parent.Open(".")
		if err != nil {
			return err
		}
		defer folder.Close()
		return step(int(folder.Fd()), base)
	})
}

// A Visitor gets an entry's folder, its path from the top, and what it is. With fs.SkipDir it passes over anything that the entry holds.
type Visitor func(parent *os.Root, name string, info fs.FileInfo) error

// isGone reports whether err says that a name, or a folder on the way to it, has been removed or replaced.
func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) }

// Walk visits all that dir holds, in the order of the names, and each folder before its content. It passes over what is removed meanwhile.
func Walk(dir *os.Root, visit Visitor) error {
	c := &cursor{root: dir}
	defer c.close()
	return c.walk(".", visit)
}

func (c *cursor) walk(folder string, visit Visitor) error {
	names, err := c.children(folder)
	if err != nil && (folder == "." || !isGone(err)) {
		return err
	}
	for _, name := range names {
		name = path.Join(folder, name)
		if err := checkName(name); err != nil {
			return err
		}
		var info fs.FileInfo
		err := c.in(name, func(parent *os.Root, base string) (err error) {
			if info, err = parent.Lstat(base); err != nil {
				return err
			}
			return visit(parent, name, info)
		})
		if info == nil && isGone(err) || errors.Is(err, fs.SkipDir) {
			continue
		}
		if err == nil && info.IsDir() {
			err = c.walk(name, visit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
