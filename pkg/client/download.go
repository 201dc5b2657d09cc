package client

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandyard-project/sandyard/internal/archive"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A download stages what a Get brings beside its destination, and moves it
// there only once its hash is known to be right.
type download struct {
	*checked
	// root is the destination if that is a folder already, and else its nearest
	// parent that exists. Nothing outside it is written.
	root    *os.Root
	target  string // within root
	name    string // what a file is called, if target is a folder
	device  string // the destination, if it is one
	staging string
	file    *os.File
}

func newDownload(destination, name string) (*download, error) {
	d := &download{name: name, staging: ".sandyard-get-" + rand.Text()}
	dir, err := d.locate(destination)
	if err == nil {
		d.root, err = os.OpenRoot(dir)
	}
	if err != nil {
		return nil, wire.AsError(err, wire.CodeInvalidRequest)
	}
	if err = d.root.Mkdir(d.staging, 0o700); err == nil {
		d.file, err = d.root.OpenFile(filepath.Join(d.staging, "content"), os.O_CREATE|os.O_RDWR, 0o600)
	}
	if err != nil {
		d.discard()
		return nil, wire.Errorf(wire.CodeInvalidRequest, "cannot write in %s: %v", dir, errors.Unwrap(err))
	}
	d.checked = newChecked(d.file)
	return d, nil
}

// locate sets the target, and returns the folder that it is relative to. The
// caller's own symlinks are followed.
func (d *download) locate(destination string) (string, error) {
	if info, err := os.Stat(destination); err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		d.device = destination
		return os.TempDir(), nil
	}
	dir, err := filepath.Abs(destination)
	if err != nil {
		return "", err
	}
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	for d.target = "."; ; dir, d.target = filepath.Dir(dir), filepath.Join(filepath.Base(dir), d.target) {
		if info, err := os.Stat(dir); err == nil && info.IsDir() || dir == filepath.Dir(dir) {
			break
		}
	}
	if d.target != "." && !strings.HasSuffix(destination, "/") {
		d.name = ""
	}
	return dir, nil
}

func (d *download) rewind() error {
	*d.checked = *newChecked(d.file)
	_, err := d.file.Seek(0, io.SeekStart)
	return errors.Join(err, d.file.Truncate(0))
}

func (d *download) deliver(stored *wire.Result, result *Result) error {
	if err := d.checked.deliver(stored, result); err != nil {
		return err
	}
	result.clearStdout()
	content := io.NewSectionReader(d.file, 0, stored.File.Size)
	mode := fs.FileMode(stored.File.Mode).Perm()
	switch {
	case d.device != "":
		out, err := os.OpenFile(d.device, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = io.Copy(out, content)
		return errors.Join(err, out.Close())
	case stored.File.Folder:
		return d.unpack(content, mode, result)
	}
	if err := d.file.Chmod(mode); err != nil {
		return err
	}
	return archive.Merge(d.root, filepath.Join(d.staging, "content"), filepath.Join(d.target, d.name))
}

func (d *download) unpack(content io.Reader, mode fs.FileMode, result *Result) error {
	tree := filepath.Join(d.staging, "tree")
	if err := d.root.Mkdir(tree, mode|0o700); err != nil {
		return err
	}
	folder, err := d.root.OpenRoot(tree)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := archive.Unpack(bufio.NewReaderSize(content, 256<<10), folder, wire.MaxFileBytes); err != nil {
		return err
	}
	skipped, err := dropEscapingLinks(folder)
	if err != nil {
		return err
	}
	if len(skipped) > 0 {
		result.Notices = append(result.Notices, wire.Notice{
			Code:    wire.NoticeSymlinksSkipped,
			Message: fmt.Sprintf("left out %d symlinks that lead outside the folder, such as %.200q", len(skipped), skipped[0]),
		})
	}
	return archive.Merge(d.root, tree, d.target)
}

// dropEscapingLinks keeps a sandbox from planting links to this machine's files.
func dropEscapingLinks(folder *os.Root) (dropped []string, err error) {
	err = fs.WalkDir(anyNames{folder}, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() != fs.ModeSymlink {
			return err
		}
		target, err := folder.Readlink(name)
		if err != nil {
			return err
		}
		// One that dangles could come to lead out, unless it only ever goes down.
		if _, err := folder.Stat(name); err != nil && (!errors.Is(err, fs.ErrNotExist) || strings.Contains(target, "..")) {
			dropped = append(dropped, name)
		}
		return nil
	})
	for _, name := range dropped {
		err = errors.Join(err, archive.RemoveAll(folder, name))
	}
	return dropped, err
}

// anyNames is a folder for fs.WalkDir. Unlike Root.FS, it takes names that are not UTF-8.
type anyNames struct{ root *os.Root }

func (a anyNames) Open(name string) (fs.File, error) { return a.root.Open(name) }

func (d *download) discard() {
	d.file.Close()
	_ = archive.RemoveAll(d.root, d.staging) // there is no better place to report it than the leftover itself
	d.root.Close()
}
