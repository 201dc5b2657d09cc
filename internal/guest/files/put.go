package files

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// StagingFolder holds uploads until they are checked. It lies in the workspace,
// since a rename cannot cross mounts, and exists only during an upload.
const StagingFolder = ".sandyard-staging"

// StopSignal ends the helper of a put that has changed nothing yet. One that has begun to move files into place goes on to its end.
const StopSignal = syscall.SIGTERM

// targetSuffix names a symlink, beside a staged folder, that says where that is being merged into.
const targetSuffix = ".target"

// ClearStaging follows a helper that was killed. It finishes a put that had begun to
// move files, and discards any other. staging is StagingFolder, or one name in it.
func ClearStaging(dir, staging string) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return
	}
	defer root.Close()
	w := workspace{root}
	if staging != StagingFolder {
		w.finish(staging)
	} else if names, err := archive.Children(root, StagingFolder); err == nil {
		for _, name := range names {
			w.finish(path.Join(StagingFolder, name))
		}
	}
	w.discard(staging)
}

// finish does its best. What is still staged is what has yet to be moved.
func (w workspace) finish(staging string) {
	if target, err := w.Readlink(staging + targetSuffix); err == nil {
		_ = archive.Merge(w.Root, staging, target)
	}
}

// discard does its best; the next guest to start tries again.
func (w workspace) discard(staging string) {
	_ = w.Remove(staging + targetSuffix)
	_ = archive.RemoveAll(w.Root, staging)
	_ = w.Remove(StagingFolder)
}

func (w workspace) put(p string, want *wire.Content, in io.Reader, staging string) error {
	name, err := w.resolve(p, followLast)
	if err != nil {
		return err
	}
	old, _ := w.Lstat(name) // nil if there is none; Merge reports any other fault
	defer w.discard(staging)
	if err := w.stage(p, want, in, staging, old); err != nil {
		return err
	}
	signal.Ignore(StopSignal)
	if old != nil && old.IsDir() { // anything else takes one rename
		if err := w.Symlink(name, staging+targetSuffix); err != nil {
			return err
		}
	}
	return archive.Merge(w.Root, staging, name)
}

// stage writes and checks the input of a put. old is what it will replace, or nil.
func (w workspace) stage(p string, want *wire.Content, in io.Reader, staging string, old fs.FileInfo) error {
	switch {
	case want == nil:
		return invalid("put needs the size and hash of its input")
	case old != nil && old.IsDir() && !want.Folder:
		return invalid("%.200q is a folder, and a file cannot replace it; name a file inside it", p)
	}
	if err := w.MkdirAll(StagingFolder, 0o700); err != nil {
		return err
	}
	got := NewMeter()
	in = bufio.NewReaderSize(io.TeeReader(io.LimitReader(in, want.Size+1), got), stream.MaxPayloadBytes)
	stage := w.stageFile
	if want.Folder {
		stage = w.stageFolder
	}
	if err := stage(staging, in); err != nil {
		return err
	}
	if !got.Matches(want) {
		return invalid("the input for %.200q does not have the size and hash that the request gives; nothing was written", p)
	}
	mode := fs.FileMode(want.Mode).Perm()
	if mode == 0 && !want.Folder {
		mode = 0o644
		if old != nil {
			mode = old.Mode().Perm()
		}
	}
	return errors.Join(w.Chtimes(staging, time.Time{}, want.ModTime()), w.Chmod(staging, mode))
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

func (w workspace) stageFolder(name string, in io.Reader) error {
	if err := w.Mkdir(name, 0o700); err != nil {
		return err
	}
	folder, err := w.OpenRoot(name)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := archive.Unpack(in, folder, wire.MaxFileBytes); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, in) // the hash covers the padding too
	return err
}
