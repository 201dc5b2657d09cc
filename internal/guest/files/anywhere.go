package files

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"os/user"
	"path"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// anywhere carries out operations on absolute paths. Only the helper's own rights, which are a job's, confine them.
type anywhere struct {
	workspace workspace
	// users and groups remember names, by id.
	users, groups map[uint32]string
}

// locate returns where p is for the helper, whose workspace may not be at wire.Workspace.
func (a anywhere) locate(p string) string {
	if name, inside := wire.WorkspacePath(p); inside {
		return path.Join(a.workspace.Name(), name)
	}
	return p
}

func (a anywhere) mkdir(p string) error { return os.MkdirAll(a.locate(p), 0o755) }

// inParent calls do with the folder above an absolute name, and the last element.
func inParent(name string, do func(parent workspace, base string) error) error {
	folder, base := path.Split(name)
	parent, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer parent.Close()
	return do(workspace{parent}, base)
}

func (a anywhere) get(p string, out io.Writer) (content *wire.Content, err error) {
	name, err := filepath.EvalSymlinks(a.locate(p))
	if err != nil {
		return nil, err
	}
	err = inParent(name, func(parent workspace, base string) error {
		content, err = parent.get(base, out)
		return err
	})
	return content, err
}

func (a anywhere) remove(p string) error {
	if p == wire.Workspace || p == "/" {
		return errWorkspaceItself
	}
	return inParent(a.locate(p), workspace.remove)
}

// put stages the file in the workspace, where the guest cleans up after a helper that is killed.
func (a anywhere) put(p string, want *wire.Content, in io.Reader, staging string) error {
	name := a.locate(p)
	for range maxSymlinks { // as an open would, also if the last leads nowhere yet
		target, err := os.Readlink(name)
		if err != nil {
			break
		}
		if folder, _ := path.Split(name); !path.IsAbs(target) {
			target = folder + target
		}
		name = target
	}
	old, err := os.Stat(name)
	switch {
	case err == nil && !old.Mode().IsRegular():
		return invalid("%.200q is not a file, and a file cannot replace it", p)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	defer a.workspace.discard(staging)
	if err := a.workspace.stage(p, want, in, staging, old); err != nil {
		return err
	}
	return rename(path.Join(a.workspace.Name(), staging), name)
}

func (a anywhere) move(from, to string) error {
	if from == wire.Workspace {
		return errWorkspaceItself
	}
	if _, err := os.Lstat(a.locate(from)); err != nil {
		return err
	}
	return rename(a.locate(from), a.locate(to))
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

func (a anywhere) list(p string, out io.Writer) error {
	children, err := os.ReadDir(a.locate(p))
	if errors.Is(err, syscall.ENOTDIR) {
		return a.stat(p, out)
	} else if err != nil {
		return err
	}
	buffered := bufio.NewWriter(out)
	for _, child := range children {
		if err := a.stat(path.Join(p, child.Name()), buffered); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return buffered.Flush()
}

func (a anywhere) stat(p string, out io.Writer) error {
	name := a.locate(p)
	info, err := os.Lstat(name)
	if err != nil {
		return err
	}
	entry, ids := entryOf(path.Base(p), info), info.Sys().(*syscall.Stat_t)
	entry.Path = p
	entry.Owner, entry.Group = a.ownerAndGroup(ids.Uid, ids.Gid)
	if info.Mode().Type() == fs.ModeSymlink {
		entry.Target, _ = os.Readlink(name) // it has just been replaced, if this fails
		final, _ := filepath.EvalSymlinks(name)
		if info, err := os.Stat(final); err == nil {
			entry.FinalPath, entry.FinalType = final, entryOf("", info).Type
		}
	}
	return writeEntry(out, entry)
}

// ownerAndGroup gives the number of one that has no name.
func (a anywhere) ownerAndGroup(uid, gid uint32) (owner, group string) {
	if a.users[uid] == "" {
		a.users[uid] = fmt.Sprint(uid)
		if known, err := user.LookupId(a.users[uid]); err == nil {
			a.users[uid] = known.Username
		}
	}
	if a.groups[gid] == "" {
		a.groups[gid] = fmt.Sprint(gid)
		if known, err := user.LookupGroupId(a.groups[gid]); err == nil {
			a.groups[gid] = known.Name
		}
	}
	return a.users[uid], a.groups[gid]
}
