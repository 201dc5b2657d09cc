package files

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// anywhere carries out operations on absolute paths. The helper's own rights, which are a job's, confine them.
type anywhere struct {
	workspace workspace
	// shared are the host's paths, which no operation reaches.
	shared []string
	// fixed are folders that cannot be moved or removed, and nor can those above them.
	fixed []string
	// users and groups remember names, by id.
	users, groups map[uint32]string
}

// locate returns where p is for the helper, whose workspace may not be at wire.Workspace.
func (w workspace) locate(p string) string {
	if name, inside := wire.WorkspacePath(p); inside {
		return path.Join(w.Name(), name)
	}
	return p
}

// realPath follows the symlinks of an absolute path, which need not exist.
func realPath(name string, last lastLink) (string, error) {
	resolved := "/"
	for rest, links := name, 0; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(resolved, part)
		target, err := os.Readlink(next)
		if err != nil || rest == "" && last == keepLast {
			resolved = next
			continue
		}
		if links++; links > maxSymlinks {
			return "", syscall.ELOOP
		}
		if path.IsAbs(target) {
			resolved = "/"
		}
		rest = target + "/" + rest
	}
	return resolved, nil
}

// beneath returns name relative to folder, if it is that folder or lies in it. Both are absolute and clean.
func beneath(folder, name string) (rest string, inside bool) {
	rest, inside = strings.CutPrefix(name+"/", strings.TrimSuffix(folder, "/")+"/")
	return path.Clean(rest), inside
}

// holds reports whether name, which has no symlinks on the way, is other or lies above it.
func holds(name, other string) bool {
	resolved, _ := realPath(other, followLast) // empty if it leads nowhere
	_, above := beneath(name, other)
	_, aboveItsTarget := beneath(name, resolved)
	return above || resolved != "" && aboveItsTarget
}

func errShared(p, share string) error {
	return invalid("%.200q reaches %.200q, which the profile shares from the host; file operations leave that alone, so use a command", p, share)
}

// resolve returns the real path of p, unless that lies in a shared path.
func (a anywhere) resolve(p string, last lastLink) (string, error) {
	name, err := realPath(a.workspace.locate(p), last)
	if err != nil {
		return "", err
	}
	for _, share := range a.shared {
		resolved, err := realPath(share, followLast)
		if _, inside := beneath(resolved, name); err == nil && inside {
			return "", errShared(p, share)
		}
	}
	return name, nil
}

// resolveTree is resolve for an operation on all that p holds.
func (a anywhere) resolveTree(p string, last lastLink) (string, error) {
	name, err := a.resolve(p, last)
	if err != nil {
		return "", err
	}
	for _, share := range a.shared {
		if holds(name, share) {
			return "", errShared(p, share)
		}
	}
	return name, nil
}

// existing resolves the name of something to move or remove. It refuses now what would fail only once it had been emptied.
func (a anywhere) existing(p string) (string, error) {
	name, err := a.resolveTree(p, keepLast)
	if err != nil {
		return "", err
	}
	for _, folder := range a.fixed {
		if holds(name, folder) {
			return "", invalid("%.200q is or holds the workspace, the home or the working folder, and cannot be moved or removed; name what is in it", p)
		}
	}
	if _, err := os.Lstat(name); err != nil {
		return "", err
	}
	return name, unix.Access(path.Dir(name), unix.W_OK)
}

func (a anywhere) mkdir(p string) error {
	name, err := a.resolve(p, followLast)
	if err != nil {
		return err
	}
	return os.MkdirAll(name, 0o755)
}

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

func (a anywhere) get(p string, to recipient) (got download, err error) {
	name, err := a.resolveTree(p, followLast)
	if err != nil {
		return got, err
	}
	f, err := os.OpenFile(name, readFlags, 0)
	if err != nil {
		return got, err
	}
	defer f.Close()
	return send(p, f, func() (*os.Root, error) { return os.OpenRoot(name) }, []string{name, p}, to)
}

func (a anywhere) remove(p string) error {
	name, err := a.existing(p)
	if err != nil {
		return err
	}
	// Any other error, as for a mount point, would come again once all that it holds was gone.
	if err := os.Remove(name); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return inParent(name, workspace.remove)
}

func (a anywhere) list(p string, out io.Writer) error {
	name, err := a.resolve(p, followLast)
	if err != nil {
		return err
	}
	children, err := os.ReadDir(name)
	if errors.Is(err, syscall.ENOTDIR) {
		return a.stat(p, out)
	} else if err != nil {
		return err
	}
	buffered := bufio.NewWriter(out)
	for _, child := range children {
		err := a.describe(path.Join(p, child.Name()), path.Join(name, child.Name()), buffered)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return buffered.Flush()
}

func (a anywhere) stat(p string, out io.Writer) error {
	name, err := a.resolve(p, keepLast)
	if err != nil {
		return err
	}
	return a.describe(p, name, out)
}

// describe writes the entry of p, whose real path is name.
func (a anywhere) describe(p, name string, out io.Writer) error {
	info, err := os.Lstat(name)
	if err != nil {
		return err
	}
	entry, ids := entryOf(path.Base(p), info), ownerOf(info)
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
