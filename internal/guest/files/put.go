package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// StagingFolder holds uploads until they are checked. It lies in the workspace,
// since a rename cannot cross mounts, and exists only during an upload.
const StagingFolder = ".sandyard-staging"

// StopSignal ends the helper of a put that has changed nothing yet. One that has begun to move files into place goes on to its end.
const StopSignal = syscall.SIGTERM

// targetSuffix names a symlink, beside a staged folder, that says where that is being merged into.
const targetSuffix = ".target"

// surplusSuffix names a file beside it that lists what the put deletes, with a NUL between the names.
const surplusSuffix = ".surplus"

// WithRights calls do with the rights to files that a job of this user and group has.
type WithRights func(uid, gid uint32, do func())

// ClearStaging follows a helper that was killed. It finishes a put that had begun to
// move files, and discards any other. staging is StagingFolder, or one name in it.
//
// A job could have made what it finds, so it acts on that with the rights of its owner.
func ClearStaging(dir, staging string, with WithRights) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return
	}
	defer root.Close()
	w, base := workspace{root}, path.Base(staging)
	names := []string{base, base + outsideSuffix}
	if staging == StagingFolder {
		names, _ = archive.Children(root, StagingFolder) // none if it is missing
	}
	for _, name := range names {
		name = path.Join(StagingFolder, name)
		info, err := w.Lstat(name)
		if err != nil {
			continue
		}
		with(ownerOf(info).Uid, ownerOf(info).Gid, func() {
			w.finish(name)
			w.clearOutside(name)
		})
	}
	w.discard(staging)
}

func ownerOf(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

// finish does its best. What is still staged is what has yet to be moved.
func (w workspace) finish(staging string) {
	staged, err1 := w.Lstat(staging)
	link, err2 := w.Lstat(staging + targetSuffix)
	target, err3 := w.Readlink(staging + targetSuffix)
	if errors.Join(err1, err2, err3) == nil && ownerOf(staged).Uid == ownerOf(link).Uid {
		_ = archive.Merge(w.Root, staging, target, w.readSurplus(staging, ownerOf(staged).Uid)...)
	}
}

// readSurplus returns nothing unless the list is a plain file of the put's user.
func (w workspace) readSurplus(staging string, user uint32) []string {
	f, err := w.OpenFile(staging+surplusSuffix, readFlags, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || ownerOf(info).Uid != user || info.Size() > archive.MaxIndexBytes {
		return nil
	}
	list, err := io.ReadAll(io.LimitReader(f, info.Size()))
	if err != nil {
		return nil
	}
	return strings.FieldsFunc(string(list), func(r rune) bool { return r == 0 })
}

// discard does its best; the next guest to start tries again.
func (w workspace) discard(staging string) {
	_ = w.Remove(staging + targetSuffix)
	_ = w.Remove(staging + surplusSuffix)
	_ = w.Remove(staging + outsideSuffix)
	_ = archive.RemoveAll(w.Root, staging)
	_ = w.Remove(path.Dir(staging))
}

// An upload is what a put writes.
type upload struct {
	path string
	want *wire.Content
	in   io.Reader
	// edited, if set, describes the file that the input was made from.
	edited fs.FileInfo
	// out takes what a put that compares says to its sender.
	out  io.Writer
	sync wire.Sync
}

func (w workspace) put(u upload, staging string) error {
	name, err := w.resolve(u.path, followLast)
	if err != nil {
		return err
	}
	if err := w.MkdirAll(StagingFolder, 0o700); errors.Is(err, fs.ErrPermission) { // the user may still own a folder in it
		folder := nearestFolder(path.Join(w.Name(), name))
		rest, _ := beneath(w.Name(), folder)
		root, err := w.OpenRoot(rest)
		if err != nil {
			return err
		}
		defer root.Close()
		rest, _ = beneath(folder, path.Join(w.Name(), name))
		return workspace{root}.putHere(u, rest, newOutsideFolder())
	}
	return w.putAt(u, name, staging, func() { signal.Ignore(StopSignal) })
}

// putAt writes to name, which is u's path resolved. It calls commit once the input has ended, before it changes anything.
func (w workspace) putAt(u upload, name, staging string, commit func()) error {
	old, _ := w.Lstat(name) // nil if there is none; Merge reports any other fault
	defer w.discard(staging)
	surplus, err := stager{u, w, name, staging, old}.prepare()
	commit()
	if err != nil {
		return err
	}
	if len(surplus) > 0 {
		if err := w.WriteFile(staging+surplusSuffix, []byte(strings.Join(surplus, "\x00")), 0o600); err != nil {
			return err
		}
	}
	if old != nil && old.IsDir() { // anything else takes one rename
		if err := w.Symlink(name, staging+targetSuffix); err != nil {
			return err
		}
	}
	if err := archive.Merge(w.Root, staging, name, surplus...); err != nil || name != "." {
		return err
	}
	// The staging folder lies in this one, whose time its removal changes.
	w.discard(staging)
	_ = w.Chtimes(name, time.Time{}, u.want.ModTime()) // only its owner may
	return nil
}

func (w workspace) stageFile(name string, in io.Reader) error {
	f, err := w.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := io.Copy(f, in); err != nil {
		return err
	}
	return f.Close()
}

func (w workspace) stageFolder(name string, in io.Reader, visit func(archive.Entry)) error {
	if err := w.Mkdir(name, 0o700); err != nil {
		return err
	}
	folder, err := w.OpenRoot(name)
	if err != nil {
		return err
	}
	defer folder.Close()
	if _, err := archive.Unpack(in, folder, wire.MaxFileBytes, archive.UnpackOptions{Visit: visit}); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, in) // the hash covers the padding too
	return err
}
