package client

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/pkg/client/internal/screen"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A download stages what a Get brings beside its destination, and moves it
// there only once its hash is known to be right.
type download struct {
	*checked
	offer offer
	// Its name is what a file is called if target is a folder, and else empty.
	localFiles
	// root is the destination if that is a folder already, and else its nearest
	// parent that exists. Nothing outside it is written.
	root    *os.Root
	target  string // within root
	device  string // the destination, if it is one
	staging string
	lock    *os.File // nil on a file system without locks
	file    *os.File
}

func newDownload(files localFiles) (*download, error) {
	d := &download{localFiles: files, staging: newStagingName(), offer: offer{answer: make(chan []byte, 1)}}
	dir, err := d.locate(files.destination)
	if err == nil {
		d.root, err = os.OpenRoot(dir)
	}
	if err != nil {
		return nil, wire.AsError(err, wire.CodeInvalidRequest)
	}
	removeAbandonedStaging(d.root)
	err = d.root.Mkdir(d.staging, 0o700)
	if err == nil {
		d.lock = lockStaging(d.root, d.staging)
		d.file, err = d.root.OpenFile(filepath.Join(d.staging, "content"), os.O_CREATE|os.O_RDWR, 0o600)
	}
	if err == nil {
		d.offer.umask, err = d.readUmask()
	}
	if err != nil {
		d.discard()
		return nil, wire.Errorf(wire.CodeInvalidRequest, "cannot write in %s: %v", dir, errors.Unwrap(err))
	}
	d.offer.folder, d.checked = filepath.Join(dir, d.target), d.newWriter()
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
	return filepath.EvalSymlinks(dir)
}

func (d *download) newWriter() *checked {
	return newChecked(io.MultiWriter(&archive.SparseWriter{File: d.file}, &d.offer))
}

func (d *download) reply() (io.ReadCloser, error) { return d.offer.reply() }

func (d *download) rewind() error {
	*d.checked = *d.newWriter()
	return d.file.Truncate(0)
}

func (d *download) deliver(stored *wire.Result, result *Result) error {
	if err := d.checked.deliver(stored, result); err != nil {
		return err
	}
	result.clearStdout()
	content := io.NewSectionReader(d.file, 0, stored.File.Size)
	switch {
	case d.device != "":
		out, err := os.OpenFile(d.device, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = io.Copy(out, content)
		return errors.Join(err, out.Close())
	case d.export:
		return d.place(filepath.Join(d.staging, "content"), d.target, &wire.Content{Mode: 0o666}, nil, nil, result)
	case stored.File.Folder:
		return d.placeFolder(io.NewSectionReader(content, int64(d.offer.size), stored.File.Size), stored.File, result)
	}
	return d.place(filepath.Join(d.staging, "content"), filepath.Join(d.target, d.name), stored.File, nil, nil, result)
}

func (d *download) placeFolder(content io.Reader, described *wire.Content, result *Result) error {
	tree := filepath.Join(d.staging, "tree")
	if err := d.root.Mkdir(tree, 0o700); err != nil {
		return err
	}
	folder, err := d.root.OpenRoot(tree)
	if err != nil {
		return err
	}
	defer folder.Close()
	var sent archive.Index
	options := archive.UnpackOptions{Excludes: d.excludes, Visit: func(e archive.Entry) { sent = append(sent, e) }}
	sameFile, err := archive.Unpack(bufio.NewReaderSize(content, 256<<10), folder, wire.MaxFileBytes, options)
	if err == nil {
		sent, err = d.offer.complete(sent, result.Repeated)
	}
	if err != nil {
		return err
	}
	if err := d.place(tree, d.target, described, sameFile, d.deletion(d.offer.folder, sent), result); err != nil {
		return err
	}
	d.noteTree(d.offer.folder, sent)
	// The staging folder may lie in the destination, whose time its removal would change.
	_ = archive.RemoveAll(d.root, d.staging)                       // discard tries again
	_ = d.root.Chtimes(d.target, time.Time{}, described.ModTime()) // only its owner may
	return nil
}

// place screens what is staged, and moves the rest to target.
func (d *download) place(staged, target string, described *wire.Content, sameFile map[string]int, deletion *screen.Deletion, result *Result) error {
	mode := fs.FileMode(described.Mode).Perm()
	if described.Folder {
		mode |= 0o700
	}
	if err := errors.Join(d.root.Chtimes(staged, time.Time{}, described.ModTime()), d.root.Chmod(staged, mode)); err != nil {
		return err
	}
	destination := filepath.Join(d.root.Name(), target)
	arrival := screen.Arrival{
		Staged: filepath.Join(d.root.Name(), staged), Destination: destination, Named: d.destination, Umask: d.offer.umask, Force: d.force,
		LastCopied: d.copies.lastCopied(destination), SameFile: sameFile, Delete: deletion,
	}
	notices, surplus, err := arrival.Screen()
	if err != nil {
		return err
	}
	result.Notices = append(result.Notices, notices...)
	if _, err := d.root.Lstat(staged); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := archive.Merge(d.root, staged, target, surplus...); err != nil {
		return err
	}
	d.copies.note(destination, time.Now())
	return nil
}

// readUmask reads it off a new folder, since the system call would change it for all goroutines meanwhile.
func (d *download) readUmask() (fs.FileMode, error) {
	probe := filepath.Join(d.staging, "umask")
	if err := d.root.Mkdir(probe, fs.ModePerm); err != nil {
		return 0, err
	}
	info, err := d.root.Stat(probe)
	if err != nil {
		return 0, err
	}
	return fs.ModePerm &^ info.Mode(), nil
}

func (d *download) discard() {
	close(d.offer.answer)
	d.file.Close()
	_ = archive.RemoveAll(d.root, d.staging) // there is no better place to report it than the leftover itself
	d.lock.Close()
	d.root.Close()
}
