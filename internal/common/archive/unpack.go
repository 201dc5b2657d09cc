package archive

import (
	"archive/tar"
	"errors"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A budget is what an archive may still use.
type budget struct {
	bytes     int64 // in files
	entries   int   // folders that are only implied included
	nameBytes int   // in the names of folders, which are held in memory
}

const (
	maxEntries   = 1_000_000
	maxNameBytes = 32 << 20
)

// UnpackOptions change what Unpack does. The zero value changes nothing.
type UnpackOptions struct {
	Excludes Excludes
	// Visit, if set, is told of each entry once that is made.
	Visit func(Entry)
}

// Unpack extracts a tar archive into dir, which must be empty and which nothing
// else may write to meanwhile. It stops reading at the archive's end marker.
// After an error, the caller removes what is there with RemoveAll.
//
// It refuses names that lead out of dir or through a symlink, names that come
// twice, entries other than files, folders and symlinks, and files of more than
// limit bytes in all. It keeps only the permission bits of a mode, and leaves holes for blocks of zeros.
//
// Each name becomes a file of its own. Those that the sender says are one file have the same number, above zero, in sameFile.
func Unpack(r io.Reader, dir *os.Root, limit int64, options UnpackOptions) (sameFile map[string]int, err error) {
	return unpack(r, dir, budget{bytes: limit, entries: maxEntries, nameBytes: maxNameBytes}, options)
}

func unpack(r io.Reader, dir *os.Root, limits budget, options UnpackOptions) (map[string]int, error) {
	u := unpacker{
		UnpackOptions: options, cursor: cursor{root: dir}, hash: wire.NewContentHash(),
		limits: limits, left: limits, folders: map[string]*folder{".": {}}, sameFile: map[string]int{},
	}
	defer u.close()
	return u.sameFile, u.run(&Source{From: r})
}

func (u *unpacker) run(in *Source) error {
	err := u.extractAll(tar.NewReader(in))
	_, onDisk := errors.AsType[*fs.PathError](err)
	_, onLink := errors.AsType[*os.LinkError](err)
	switch {
	case err == nil:
		return u.finishFolders()
	case in.Err != nil:
		return in.Err
	case errors.Is(err, fs.ErrExist):
		return invalid("the archive holds %.200q twice, or beneath a file or a symlink", u.current)
	case errors.Is(err, syscall.ENAMETOOLONG):
		return invalid("the name or target of %.200q is too long for the file system", u.current)
	case onDisk, onLink, wire.CodeOf(err) != "":
		return err
	}
	return invalid("the archive is malformed: %v", err)
}

// A Source remembers its reader's failure, to tell that from a malformed archive.
type Source struct {
	From io.Reader
	Err  error
}

func (s *Source) Read(p []byte) (int, error) {
	n, err := s.From.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		s.Err = err
	}
	return n, err
}

type unpacker struct {
	UnpackOptions
	cursor
	hash         hash.Hash
	limits, left budget
	current      string
	// folders holds those made here. Entries are created exclusively and only
	// in these, so no write passes through a symlink, even where the file system
	// takes two spellings for one name.
	folders map[string]*folder
	made    []*folder // parents first

	sameFile map[string]int
}

// A folder gets its mode and time last, so that a read-only one can be filled.
type folder struct {
	name     string
	mode     fs.FileMode
	modified time.Time
}

func (u *unpacker) extractAll(tr *tar.Reader) error {
	for {
		header, err := tr.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := u.extract(header, tr); err != nil {
			return err
		}
	}
}

func (u *unpacker) extract(header *tar.Header, content io.Reader) error {
	if err := u.countEntry(); err != nil {
		return err
	}
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	name := path.Clean(header.Name)
	if err := checkName(name); err != nil {
		return err
	}
	if path.IsAbs(name) || slices.Contains(strings.Split(header.Name, "/"), "..") {
		return invalid("the archive's entry %.200q leads out of its folder", header.Name)
	}
	switch {
	case u.Excludes.Cover(name, header.Typeflag == tar.TypeDir):
		return nil
	case u.Visit == nil, name == ".":
		return u.create(name, header, content)
	}
	if err := u.create(name, header, io.TeeReader(content, u.hash)); err != nil {
		return err
	}
	u.Visit(entryOf(strings.Clone(name), header, u.hash))
	return nil
}

func (u *unpacker) create(name string, header *tar.Header, content io.Reader) error {
	u.current = name
	if err := u.makeParent(name); err != nil {
		return err
	}
	mode := fs.FileMode(header.Mode).Perm()
	switch header.Typeflag {
	case tar.TypeDir:
		f, err := u.makeFolder(name)
		if err == nil {
			f.mode, f.modified = mode, header.ModTime
		}
		return err
	case tar.TypeSymlink:
		if header.Linkname == "" {
			return invalid("the archive's symlink %.200q has no target", name)
		}
		return u.in(name, func(parent *os.Root, base string) error {
			return makeSymlink(parent, base, header.Linkname, header.ModTime)
		})
	case tar.TypeReg, tar.TypeGNUSparse:
		// Size counts a sparse file's holes too.
		if header.Size > u.left.bytes {
			return wire.Errorf(wire.CodeTooLarge, "the folder holds more than the limit of %d bytes", u.limits.bytes)
		}
		u.left.bytes -= header.Size
		if number, marked := strings.CutPrefix(header.PAXRecords["comment"], sameFilePrefix); marked {
			u.sameFile[strings.Clone(name)], _ = strconv.Atoi(number) // the clone lets go of the rest of the header
		}
		return u.in(name, func(parent *os.Root, base string) error {
			return writeFile(parent, base, mode, header.ModTime, content)
		})
	}
	return invalid("the archive's entry %.200q is not a file, a folder or a symlink", name)
}

func (u *unpacker) countEntry() error {
	if u.left.entries--; u.left.entries < 0 {
		return wire.Errorf(wire.CodeTooLarge, "the folder holds more than the limit of %d entries", u.limits.entries)
	}
	return nil
}

// makeParent makes the folders above name that have no entry of their own yet.
func (u *unpacker) makeParent(name string) error {
	parent := path.Dir(name)
	if u.folders[parent] != nil {
		return nil
	}
	if err := u.countEntry(); err != nil {
		return err
	}
	if err := u.makeParent(parent); err != nil {
		return err
	}
	_, err := u.makeFolder(parent)
	return err
}

func (u *unpacker) makeFolder(name string) (*folder, error) {
	if f := u.folders[name]; f != nil {
		return f, nil
	}
	if u.left.nameBytes -= len(name); u.left.nameBytes < 0 {
		return nil, wire.Errorf(wire.CodeTooLarge, "the paths of the archive's folders pass the limit of %d bytes in all", u.limits.nameBytes)
	}
	if err := u.in(name, func(parent *os.Root, base string) error { return parent.Mkdir(base, 0o700) }); err != nil {
		return nil, err
	}
	f := &folder{name: name, mode: 0o755}
	u.folders[name], u.made = f, append(u.made, f)
	return f, nil
}

func writeFile(parent *os.Root, name string, mode fs.FileMode, modified time.Time, content io.Reader) error {
	f, err := parent.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := io.Copy(&SparseWriter{File: f}, content); err != nil {
		return err
	}
	if err := errors.Join(f.Chmod(mode), f.Close()); err != nil {
		return err
	}
	return parent.Chtimes(name, time.Time{}, modified)
}

func makeSymlink(parent *os.Root, name, target string, modified time.Time) error {
	if err := parent.Symlink(target, name); err != nil {
		return err
	}
	folder, err := parent.Open(".")
	if err != nil {
		return err
	}
	defer folder.Close()
	at := unix.NsecToTimespec(modified.UnixNano())
	_ = unix.UtimesNanoAt(int(folder.Fd()), name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW) // not every file system keeps it
	return nil
}

func (u *unpacker) finishFolders() error {
	for _, f := range slices.Backward(u.made) {
		if err := u.in(f.name, func(parent *os.Root, base string) error {
			return errors.Join(parent.Chtimes(base, time.Time{}, f.modified), parent.Chmod(base, f.mode))
		}); err != nil {
			return err
		}
	}
	return nil
}

func invalid(format string, args ...any) error {
	return wire.Errorf(wire.CodeInvalidRequest, format, args...)
}
