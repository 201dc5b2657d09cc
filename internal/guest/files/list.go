package files

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (w workspace) stat(p string, out io.Writer) error {
	name, err := w.resolve(p, keepLast)
	if err != nil {
		return err
	}
	return w.describe(name, out)
}

func (w workspace) list(p string, out io.Writer) error {
	name, err := w.resolve(p, followLast)
	if err != nil {
		return err
	}
	children, err := archive.Children(w.Root, name)
	if errors.Is(err, syscall.ENOTDIR) {
		return w.stat(p, out)
	} else if err != nil {
		return err
	}
	buffered := bufio.NewWriter(out)
	for _, child := range children {
		if err := w.describe(path.Join(name, child), buffered); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return buffered.Flush()
}

func (w workspace) describe(name string, out io.Writer) error {
	info, err := w.Lstat(name)
	if err != nil {
		return err
	}
	entry := entryOf(path.Base(name), info)
	if info.Mode().Type() == fs.ModeSymlink {
		entry.Target, err = w.Readlink(name)
		if err != nil {
			return err
		}
	}
	return writeEntry(out, entry)
}

var typeNames = map[fs.FileMode]string{0: "file", fs.ModeDir: "folder", fs.ModeSymlink: "symlink"}

func entryOf(name string, info fs.FileInfo) wire.FileEntry {
	entry := wire.FileEntry{
		Name: name, Type: cmp.Or(typeNames[info.Mode().Type()], "other"), Size: info.Size(),
		Mode: fmt.Sprintf("%04o", info.Mode().Perm()), Modified: info.ModTime().UTC(),
	}
	if year := entry.Modified.Year(); year < 0 || year > 9999 {
		entry.Modified = time.Time{} // JSON has no spelling for it
	}
	return entry
}

func writeEntry(out io.Writer, entry wire.FileEntry) error {
	for _, name := range []*string{&entry.Name, &entry.Target, &entry.Path, &entry.FinalPath} {
		*name = wire.EscapeName(*name)
	}
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(entry)
}
