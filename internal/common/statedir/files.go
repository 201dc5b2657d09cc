package statedir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// ErrLocked says that another process holds a lock.
var ErrLocked = errors.New("another process holds the lock")

// TryLock takes the lock at path, which is held until the file is closed or the process ends.
func TryLock(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		f.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrLocked
		}
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return f, nil
}

// maxSettingsBytes is far more than any credentials, key or certificates need.
const maxSettingsBytes = 16 << 20

// ReadSmall is os.ReadFile for a file of settings that a user has named, and which may have no end.
func ReadSmall(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxSettingsBytes+1))
	if len(data) > maxSettingsBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", path, maxSettingsBytes>>20)
	}
	return data, err
}

// Write replaces a private file, whole or not at all.
func Write(path string, data []byte) error { return place(path, data, os.Rename, nil) }

// Rewrite is Write for a file that exists, and keeps its owner, group and mode.
func Rewrite(path string, data []byte) error {
	var old syscall.Stat_t
	if err := syscall.Stat(path, &old); err != nil {
		return &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return place(path, data, os.Rename, func(f *os.File) error {
		return errors.Join(f.Chown(int(old.Uid), int(old.Gid)), f.Chmod(fs.FileMode(old.Mode).Perm()))
	})
}

// ReadOrCreate returns a file's content, first storing initial if there is no
// such file. Of racing processes, all get the same.
func ReadOrCreate(path string, initial []byte) ([]byte, error) {
	data, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	if err := place(path, initial, os.Link, nil); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return os.ReadFile(path)
}

// place calls prepare, if that is set, on the new file before it is moved.
func place(path string, data []byte, move func(from, to string) error, prepare func(*os.File) error) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, ".new-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(f.Name()) }() // gone already after a rename
	_, err = f.Write(data)
	if err == nil && prepare != nil {
		err = prepare(f)
	}
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := move(f.Name(), path); err != nil {
		return err
	}
	return syncFolder(dir)
}

func syncFolder(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// Remove removes a file, for good even if the machine then crashes.
func Remove(path string) error {
	if err := os.Remove(path); err != nil {
		return err
	}
	return syncFolder(filepath.Dir(path))
}
