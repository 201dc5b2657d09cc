package server

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// A folder is one that jobs can rename, or replace with a link. In a confined sandbox it is held open, and its path
// leads to it whatever they do. It is never reached through a link in /proc, which could lead to the guest's own descriptors.
type folder struct {
	path string
	held *os.File
}

func (f folder) close() { f.held.Close() }

func (f folder) join(name string) string { return filepath.Join(f.path, name) }

func (o *Options) openFolder(path string) (folder, error) {
	if o.Confined {
		return holdFolder(path, 0)
	}
	return folder{path: path}, nil
}

// makeFolder is openFolder for one that may be missing, as may its parents.
func (o *Options) makeFolder(path string, mode fs.FileMode) (folder, error) {
	if o.Confined {
		return holdFolder(path, mode)
	}
	return folder{path: path}, os.MkdirAll(path, mode)
}

// openFile cannot be made to block, and follows no link at the end of the path.
func (o *Options) openFile(path string, flags int) (*os.File, error) {
	dir, err := o.openFolder(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.close()
	return os.OpenFile(dir.join(filepath.Base(path)), flags|syscall.O_NONBLOCK|syscall.O_NOFOLLOW|syscall.O_NOCTTY, 0o600)
}

// readFile reads no more than a file's size, and so nothing of a device, a FIFO or a file in /proc.
func (o *Options) readFile(path string, limit int64) ([]byte, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	file, err := o.openFile(resolved, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > limit {
		return nil, fmt.Errorf("%s is over the limit of %d bytes", path, limit)
	}
	return io.ReadAll(io.LimitReader(file, info.Size()))
}

// writeFile reports nothing: a sandbox whose disk is full must still run the job that empties it.
func (o *Options) writeFile(path, content string, mode fs.FileMode, replace bool) {
	if _, err := os.Lstat(path); err == nil && !replace {
		return
	}
	dir, err := o.makeFolder(filepath.Dir(path), 0o755)
	if err != nil {
		return
	}
	defer dir.close()
	// By renaming a new file, so that no job sees half of one, or leads the guest through a symlink.
	file, err := os.CreateTemp(dir.path, ".new-")
	if err != nil {
		return
	}
	_, err = file.WriteString(content)
	if errors.Join(err, file.Chmod(mode), file.Close()) != nil || os.Rename(file.Name(), dir.join(filepath.Base(path))) != nil {
		_ = os.Remove(file.Name())
	}
}

// writeLink is writeFile for a symlink.
func (o *Options) writeLink(path, target string, replace bool) {
	dir, err := o.makeFolder(filepath.Dir(path), 0o755)
	if err != nil {
		return
	}
	defer dir.close()
	link := dir.join(filepath.Base(path))
	if err := os.Symlink(target, link); !errors.Is(err, fs.ErrExist) || !replace {
		return
	}
	draft := dir.join(".new-" + rand.Text())
	if os.Symlink(target, draft) != nil || os.Rename(draft, link) != nil {
		_ = os.Remove(draft)
	}
}
