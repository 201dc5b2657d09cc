package changes

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/archive"
)

const (
	// maxSymlinks is how many Linux follows in one path.
	maxSymlinks = 40
	// aufsLinks is where layers that were made on AUFS keep the files that their hard links name.
	aufsLinks = ".wh..wh.plnk"
)

// An applier makes one layer's changes in one folder.
type applier struct {
	at     *cursor
	tree   Tree
	in     *Reader
	buffer []byte
	// written has the paths that this layer has made or passed through, which an opaque folder keeps.
	written map[string]bool
	// folders get their times last, since each change in one sets it.
	folders []folderTime
	// aufs says that aufsLinks is the layer's scratch space, and no file of a job's.
	aufs bool
}

type folderTime struct {
	path     string
	modified time.Time
}

func (a *applier) apply(ctx context.Context, e Entry) error {
	if a.tree.NoSetID {
		e.Mode &^= unix.S_ISUID | unix.S_ISGID
	}
	if a.tree.NoFIFOs && e.Kind == FIFO {
		e.Kind = File
	}
	if e.Path == "." {
		return a.top(e)
	}
	if e.Kind == Opaque {
		if err := a.enter(e.Path, true); err != nil {
			return err
		}
		return a.removeLower()
	}
	if e.Kind == HardLink {
		return a.hardLink(e)
	}
	folder, name := path.Split(e.Path)
	if strings.HasPrefix(folder, aufsLinks+"/") && !a.written[aufsLinks] {
		a.aufs = true // a folder of a job's has an entry of its own first
	}
	if err := a.enter(folder, true); err != nil {
		return err
	}
	if e.Kind == Whiteout {
		return a.remove(name)
	}
	a.written[a.pathTo(name)] = true
	if e.Kind == Dir {
		return a.folder(name, e)
	}
	if e.Kind == File {
		return a.file(ctx, name, e)
	}
	return a.special(name, e)
}

// top changes the folder itself, which may be a mount point that belongs to another user.
func (a *applier) top(e Entry) error {
	if err := a.at.moveTo(nil); err != nil {
		return err
	}
	if e.Kind == Opaque || e.Kind == Whiteout {
		return a.removeLower()
	}
	if e.Kind != Dir {
		return errors.New("it must be a folder")
	}
	if err := unix.Fchmod(a.at.fd(), a.at.here().status.Mode&0o7777|0o700); errors.Is(err, unix.EPERM) {
		return nil
	}
	return a.describeFolder(e)
}

func (a *applier) pathTo(name string) string { return join(strings.Join(a.at.names, "/"), name) }

func split(folder string) []string {
	return slices.DeleteFunc(strings.Split(folder, "/"), func(name string) bool { return name == "" || name == "." })
}

// enter moves the cursor to a folder, and may create it. An absolute symlink starts at the cursor's top.
func (a *applier) enter(folder string, create bool) error {
	rest, shared := split(folder), 0
	for shared < min(len(rest), len(a.at.names)) && rest[shared] == a.at.names[shared] {
		shared++
	}
	err := a.at.moveTo(rest[:shared])
	rest = rest[shared:]
	for followed := 0; err == nil && len(rest) > 0; {
		name := rest[0]
		rest = rest[1:]
		if name == ".." {
			if len(a.at.names) == 0 {
				return errors.New("a symlink on its way leads outside")
			}
			err = a.at.up()
			continue
		}
		err = a.down(name, create)
		if !errors.Is(err, unix.ENOTDIR) {
			continue
		}
		target, linkErr := readLink(a.at.fd(), name, a.buffer)
		if followed++; linkErr != nil {
			return err
		} else if followed > maxSymlinks {
			return unix.ELOOP
		}
		rest, err = append(split(target), rest...), nil
		if path.IsAbs(target) {
			err = a.at.moveTo(nil)
		}
	}
	if err == nil && create {
		a.keepFolders()
	}
	return err
}

func (a *applier) down(name string, create bool) error {
	err := a.at.down(name)
	if !create || !errors.Is(err, unix.ENOENT) {
		return err
	}
	if len(a.pathTo(name)) > maxPathBytes {
		return unix.ENAMETOOLONG
	}
	// A folder that a name only implies counts like any other.
	if err := a.in.budget.add(a.pathTo(name), 0); err != nil {
		return err
	}
	if err := unix.Mkdirat(a.at.fd(), name, 0o700); err != nil {
		return err
	}
	if err := a.at.down(name); err != nil {
		return err
	}
	a.at.here().status.Mode, a.at.here().relock = 0o755, true
	return a.chown(a.at.fd(), "", Entry{})
}

// keepFolders counts the cursor's folder, and those above it, as written.
func (a *applier) keepFolders() {
	for folder := strings.Join(a.at.names, "/"); folder != "" && !a.written[folder]; folder = folder[:max(0, strings.LastIndexByte(folder, '/'))] {
		a.written[folder] = true
	}
}

func (a *applier) remove(name string) error {
	err := unix.Unlinkat(a.at.fd(), name, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if !errors.Is(err, unix.EISDIR) {
		return err
	}
	parent, err := os.OpenRoot(pathOf(a.at.fd()))
	if err != nil {
		return err
	}
	defer parent.Close()
	return archive.RemoveAll(parent, name)
}

// removeLower removes all beneath the cursor that this layer has not written.
func (a *applier) removeLower() error {
	names, err := a.at.list(a.buffer)
	if err != nil {
		return err
	}
	for _, name := range names {
		if !a.written[a.pathTo(name)] {
			err = a.remove(name)
		} else if err = a.at.down(name); err == nil {
			// A layer could repeat the mark without end, so each such walk is paid for.
			err = errors.Join(a.in.budget.add("", 0), a.removeLower(), a.at.up())
		} else if errors.Is(err, unix.ENOTDIR) {
			err = a.in.budget.add("", 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// replace calls create, and again once it has removed what was in the way.
func (a *applier) replace(name string, create func() error) error {
	err := create()
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	if err := a.remove(name); err != nil {
		return err
	}
	return create()
}

// chown takes an empty name for the descriptor's own file.
func (a *applier) chown(fd int, name string, e Entry) error {
	owners := a.tree.Owners
	if owners.AgentOnly {
		return nil
	}
	return unix.Fchownat(fd, name, owners.UIDs.onDisk(e.UID), owners.GIDs.onDisk(e.GID), unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
}

func (a *applier) folder(name string, e Entry) error {
	err := a.at.down(name)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		if err := a.replace(name, func() error { return unix.Mkdirat(a.at.fd(), name, 0o700) }); err != nil {
			return err
		}
		err = a.at.down(name)
	}
	if err != nil {
		return err
	}
	return a.describeFolder(e)
}

// describeFolder changes the cursor's folder. Its mode follows when the cursor leaves, so that a read-only one can be filled.
func (a *applier) describeFolder(e Entry) error {
	here := a.at.here()
	here.status.Mode, here.relock = e.Mode, true
	a.folders = append(a.folders, folderTime{strings.Join(a.at.names, "/"), e.Modified})
	return errors.Join(a.chown(here.fd, "", e), removeXattrs(here.fd, a.buffer), a.setXattrs(here.fd, e))
}

func (a *applier) setXattrs(fd int, e Entry) error {
	if a.tree.Owners.AgentOnly || a.tree.NoSetID {
		delete(e.Xattrs, capabilityXattr)
	}
	return writeXattrs(fd, e.Xattrs)
}

func (a *applier) file(ctx context.Context, name string, e Entry) error {
	var fd int
	err := a.replace(name, func() (err error) {
		fd, err = openAt(a.at.fd(), name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
		return err
	})
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	defer f.Close()
	if err := copyContent(ctx, &archive.SparseWriter{File: f}, a.in, e.Size, a.buffer); err != nil {
		return err
	}
	// A change of owner clears capabilities and set-ID bits, so it comes first.
	return errors.Join(a.chown(fd, "", e), a.setXattrs(fd, e), unix.Fchmod(fd, e.Mode), f.Close(), setTime(a.at.fd(), name, e.Modified))
}

// special makes a symlink or a FIFO.
func (a *applier) special(name string, e Entry) error {
	parent := a.at.fd()
	err := a.replace(name, func() error {
		if e.Kind == Symlink {
			return unix.Symlinkat(e.Target, parent, name)
		}
		return unix.Mkfifoat(parent, name, 0o600)
	})
	if err != nil {
		return err
	}
	if err = a.chown(parent, name, e); err == nil && e.Kind == FIFO {
		err = chmodAt(parent, name, e.Mode)
	}
	return errors.Join(err, setTime(parent, name, e.Modified))
}

func (a *applier) hardLink(e Entry) error {
	folder, name := path.Split(e.Target)
	if err := a.enter(folder, false); err != nil {
		return err
	}
	file, err := openAt(a.at.fd(), name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(file) }()
	folder, name = path.Split(e.Path)
	if err := a.enter(folder, true); err != nil {
		return err
	}
	a.written[a.pathTo(name)] = true
	parent := a.at.fd()
	var status unix.Stat_t
	err = a.replace(name, func() error { return unix.Linkat(unix.AT_FDCWD, pathOf(file), parent, name, unix.AT_SYMLINK_FOLLOW) })
	if err := cmp.Or(err, unix.Fstat(file, &status)); err != nil {
		return err
	}
	// The entry describes the file anew. A needless change of owner would clear its capabilities.
	if uid, gid := a.tree.Owners.inLayer(status.Uid, status.Gid); uid != e.UID || gid != e.GID {
		err = a.chown(parent, name, e)
	}
	if status.Mode&unix.S_IFMT != unix.S_IFLNK {
		err = errors.Join(err, chmodAt(parent, name, e.Mode))
	}
	return errors.Join(err, setTime(parent, name, e.Modified))
}

func (a *applier) finish() error {
	if a.aufs {
		if err := errors.Join(a.at.moveTo(nil), a.remove(aufsLinks)); err != nil {
			return err
		}
	}
	for _, folder := range a.folders {
		err := a.at.moveTo(split(folder.path))
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
			continue // a later entry has replaced it
		}
		if err == nil {
			err = setTime(a.at.fd(), ".", folder.modified)
		}
		if err != nil {
			return failedAt(folder.path, err)
		}
	}
	return nil
}

func setTime(parent int, name string, modified time.Time) error {
	at, err := unix.TimeToTimespec(modified)
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(parent, name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}
