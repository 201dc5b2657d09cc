package screen

import (
	"bytes"
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// A view shows this machine's files as they will lie after the merge. All its paths are absolute.
type view struct {
	staged, destination string
	// mergedSettings are the staged files that hold all of the local one, and so replace nothing.
	mergedSettings map[string]bool
	// trueFolders remembers isTrueFolder, so that no entry costs a look at each folder above it.
	trueFolders map[string]bool
}

// list returns what is staged, parents first. It leaves all of it open to its owner.
func (v view) list() (entries []entry, err error) {
	err = filepath.WalkDir(v.staged, func(staged string, found fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := found.Info()
		if err != nil {
			return err
		}
		entries = append(entries, entry{info, filepath.Join(v.destination, strings.TrimPrefix(staged, v.staged))})
		switch {
		case info.IsDir():
			return os.Chmod(staged, 0o700) // before the walk reads it
		case info.Mode()&0o600 != 0o600 && !isSymlink(info):
			return os.Chmod(staged, 0o600)
		}
		return nil
	})
	return entries, err
}

// remaining returns the entries that are still staged.
func (v view) remaining(entries []entry) []entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return lstat(v.stagedPath(e.path)) == nil })
}

// stagedPath returns where the entry for path would be staged, or nothing if path lies outside the destination.
func (v view) stagedPath(path string) string {
	if rest, inside := beneath(v.destination, path); inside {
		return filepath.Join(v.staged, rest)
	}
	return ""
}

// name is what a message calls path.
func (v view) name(path string) string {
	rest, _ := beneath(v.destination, path)
	return cmp.Or(rest, filepath.Base(path))
}

// local describes the local file at path, or is nil. A symlink on the way there
// hides it, since the merge replaces that symlink and does not follow it.
func (v view) local(path string) fs.FileInfo {
	if !v.isTrueFolder(filepath.Dir(path)) {
		return nil
	}
	return lstat(path)
}

// isTrueFolder reports whether a local folder and those above it are no symlinks, as far as they lie in the destination.
func (v view) isTrueFolder(folder string) bool {
	if _, inside := beneath(v.destination, folder); !inside || folder == "/" {
		return true
	}
	is, known := v.trueFolders[folder]
	if !known {
		info := v.local(folder)
		is = info != nil && info.IsDir()
		v.trueFolders[folder] = is
	}
	return is
}

// future describes what will be at path, or is nil, and says where that is now. No parent of path may be a staged symlink.
func (v view) future(path string) (info fs.FileInfo, now string) {
	staged := v.stagedPath(path)
	if info := lstat(staged); info != nil {
		return info, staged
	}
	return v.local(path), path
}

func (v view) willHave(folder, name string) bool {
	info, _ := v.future(filepath.Join(folder, name))
	return info != nil
}

func (v view) leaveOut(path string) error { return os.RemoveAll(v.stagedPath(path)) }

// unchanged reports whether a staged file or symlink holds what the local one does.
func (v view) unchanged(e entry) bool {
	local, staged := v.local(e.path), v.stagedPath(e.path)
	switch {
	case local == nil, e.IsDir(), local.Mode().Type() != e.Mode().Type():
		return false
	case isSymlink(e):
		theirs, _ := os.Readlink(staged)
		ours, err := os.Readlink(e.path)
		return err == nil && theirs == ours
	}
	return sameBytes(staged, e.path)
}

// sameBytes is false if either file cannot be read.
func sameBytes(first, second string) bool {
	a, err := os.Open(first)
	if err != nil {
		return false
	}
	defer a.Close()
	b, err := os.Open(second)
	if err != nil {
		return false
	}
	defer b.Close()
	for {
		pieceA, errA := io.ReadAll(io.LimitReader(a, 1<<20))
		pieceB, errB := io.ReadAll(io.LimitReader(b, 1<<20))
		if errA != nil || errB != nil || !bytes.Equal(pieceA, pieceB) {
			return false
		}
		if len(pieceA) == 0 {
			return true
		}
	}
}

// lstat is nil if there is nothing to be seen at path.
func lstat(path string) fs.FileInfo {
	info, _ := os.Lstat(path)
	return info
}

// readSmall returns a regular file's bytes, unless it has more than limit or cannot be read.
func readSmall(path string, limit int64) (content []byte, ok bool) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, false
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > limit {
		return nil, false
	}
	content, err = io.ReadAll(f)
	return content, err == nil
}
