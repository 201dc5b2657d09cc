package trust

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The limits of a Snapshot. A folder that would take it past one is left out.
const (
	MaxSnapshotBytes = 8 << 20
	maxSnapshotFiles = 2048
	maxFolders       = 32
)

// reserved are the folders that an engine or a sandbox has mounts in.
var reserved = []string{"/.sandyard", "/dev", "/etc/hosts", "/home/agent", "/proc", "/sys", "/tmp", "/workspace"}

// A Snapshot holds the folders that an image's stores are in. It is for a container whose guest cannot mount:
// the engine covers each folder with an empty one, which the guest fills from the Snapshot and can then write.
type Snapshot struct {
	Folders []string
	Stores  []Store
	// Files has each folder before what is in it.
	Files []File
}

// A File is a folder, a symlink or a regular file. A symlink's Content is its target.
type File struct {
	Path    string
	Mode    fs.FileMode
	Content []byte
}

// TakeSnapshot reads the stores that Find finds. It adds an empty bundle if there is none, and leads OpenSSL to the bundle.
func TakeSnapshot(env []string) *Snapshot {
	s, stores := new(Snapshot), Find(env)
	var folders []string
	for _, store := range stores {
		if store.Kind == Anchors {
			folders = append(folders, store.Path)
		} else {
			folders = append(folders, filepath.Dir(store.Path))
		}
	}
	slices.Sort(folders) // a folder before those inside it
	if !slices.ContainsFunc(stores, func(store Store) bool { return store.Kind == Bundle }) && s.addMissing(File{Path: DefaultBundle}) {
		stores = append(stores, Store{Bundle, DefaultBundle})
	}
	for _, folder := range folders {
		s.addFolder(folder)
	}
	if _, hasOpenSSL := resolve(filepath.Dir(OpenSSLBundle)); hasOpenSSL {
		s.addMissing(File{OpenSSLBundle, fs.ModeSymlink, []byte(DefaultBundle)})
	}
	s.Stores = slices.DeleteFunc(stores, func(store Store) bool { return !s.covers(store.Path) })
	return s
}

// addMissing reports false if the image has something at the file's path, or its folder cannot be covered.
func (s *Snapshot) addMissing(file File) bool {
	if _, err := os.Lstat(file.Path); !errors.Is(err, fs.ErrNotExist) || !s.addFolder(filepath.Dir(file.Path)) {
		return false
	}
	s.Files = append(s.Files, file)
	return true
}

// addFolder reports whether a folder is covered. It takes none that a symlink leads to, or that holds one of the others.
func (s *Snapshot) addFolder(folder string) bool {
	if s.covers(folder) {
		return true
	}
	if resolved, exists := resolve(folder); exists && resolved != folder {
		return false
	}
	holds := func(other string) bool { return within(other, folder) }
	return canCover(folder) && len(s.Folders) < maxFolders && !slices.ContainsFunc(s.Folders, holds) && s.readFolder(folder)
}

// readFolder takes all that the sandbox's user can read there, or else nothing, so that no file of the image's is hidden.
func (s *Snapshot) readFolder(folder string) bool {
	files, room := s.Files, int64(MaxSnapshotBytes)
	for _, file := range files {
		room -= int64(len(file.Content))
	}
	err := filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		var file File
		if err == nil {
			file, err = readEntry(path, entry, room)
		}
		switch {
		case errors.Is(err, fs.ErrPermission), errors.Is(err, fs.ErrNotExist):
			return nil
		case len(files) >= maxSnapshotFiles, path == folder && !entry.IsDir():
			return errors.ErrUnsupported
		}
		files, room = append(files, file), room-int64(len(file.Content))
		return err
	})
	if err == nil {
		s.Folders, s.Files = append(s.Folders, folder), files
	}
	return err == nil
}

func readEntry(path string, entry fs.DirEntry, room int64) (File, error) {
	info, err := entry.Info()
	if err != nil {
		return File{}, err
	}
	file := File{Path: path, Mode: info.Mode()}
	switch {
	case info.IsDir():
	case info.Mode()&fs.ModeSymlink != 0:
		var target string
		target, err = os.Readlink(path)
		file.Content = []byte(target)
	case info.Mode().IsRegular() && info.Size() <= room:
		file.Content, err = os.ReadFile(path)
	default:
		err = errors.ErrUnsupported
	}
	return file, err
}

func (s *Snapshot) covers(path string) bool {
	return slices.ContainsFunc(s.Folders, func(folder string) bool { return within(path, folder) })
}

func canCover(folder string) bool {
	return filepath.IsAbs(folder) && folder == filepath.Clean(folder) && folder != "/" &&
		!slices.ContainsFunc(reserved, func(other string) bool { return within(folder, other) || within(other, folder) })
}

func within(path, folder string) bool { return strings.HasPrefix(path+"/", folder+"/") }

// CheckFolders is for whoever mounts those of a Snapshot, since it was taken in an image that a request may have chosen.
func CheckFolders(folders []string) error {
	if len(folders) > maxFolders {
		return fmt.Errorf("the stores are in over %d folders", maxFolders)
	}
	for _, folder := range folders {
		if !canCover(folder) {
			return fmt.Errorf("the folder %.100q cannot be covered", folder)
		}
	}
	return nil
}

// Restore fills the folders, which must be empty and this user's.
func (s *Snapshot) Restore() (err error) {
	for _, folder := range s.Folders { // a mount can have the mode of what it covers
		err = errors.Join(err, os.Chmod(folder, 0o755))
	}
	for _, file := range s.Files {
		switch {
		case err != nil:
			return err
		case file.Mode.IsDir():
			err = os.MkdirAll(file.Path, 0o755)
		case file.Mode&fs.ModeSymlink != 0:
			err = os.Symlink(string(file.Content), file.Path)
		default:
			err = os.WriteFile(file.Path, file.Content, file.Mode.Perm()|0o644)
		}
	}
	return err
}
