// Package buildcopy carries out a Dockerfile's COPY and ADD.
//
// Pack turns sources into a tar: an agent does so for a build's context, and a guest for an earlier stage.
// A guest then applies that tar as an ordinary job, so an image needs no tar, chown or shell of its own.
//
// In the tar, a name that starts with "./" is what a source folder holds. Any other is a source that is one file.
package buildcopy

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"
)

const (
	// MaxEntries bounds the files, folders and links of one instruction.
	MaxEntries = 1_000_000
	maxLinks   = 40
	inFolder   = "./"
)

// A Source is a tree that files are copied from. No path or symlink leads out of it: it is their root.
type Source struct {
	FS fs.FS
	// Hidden, if set, reports whether a name is left out, and whether all that lies below it is too.
	Hidden func(name string) (hidden, whole bool)
	// KeepOwners is false where all files go to root.
	KeepOwners bool
	// Decompress is set for ADD, under which a source that is a tar stands for a folder of its entries.
	Decompress func(io.Reader) (io.ReadCloser, error)
}

// A Packer writes the tar of one instruction.
type Packer struct {
	out     *tar.Writer
	entries int
}

// NewPacker returns a Packer that writes to w.
func NewPacker(w io.Writer) *Packer { return &Packer{out: tar.NewWriter(w)} }

// Close ends the tar.
func (p *Packer) Close() error { return p.out.Close() }

// Text adds a heredoc.
func (p *Packer) Text(name, text string) error {
	header := &tar.Header{Typeflag: tar.TypeReg, Name: path.Base(name), Mode: 0o644, Size: int64(len(text)), ModTime: time.Now()}
	return p.write(header, strings.NewReader(text))
}

// Pack adds what the patterns match. A plain name must exist, but a glob may match nothing.
func (p *Packer) Pack(from Source, patterns ...string) error {
	if from.Hidden == nil {
		from.Hidden = func(string) (bool, bool) { return false, false }
	}
	for _, pattern := range patterns {
		if err := p.pattern(from, pattern); err != nil {
			return fmt.Errorf("%.200q: %w", pattern, err)
		}
	}
	return nil
}

func (p *Packer) pattern(from Source, pattern string) error {
	pattern = rooted(pattern)
	if !strings.ContainsAny(pattern, "*?[") {
		return p.source(from, pattern)
	}
	names, err := fs.Glob(from.FS, pattern)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := p.source(from, name); err != nil && !errors.Is(err, errMissing) && !errors.Is(err, errHidden) {
			return err
		}
	}
	return nil
}

// rooted cleans a path as a root does, where ".." leads no higher.
func rooted(name string) string { return cmp.Or(path.Clean("/" + name)[1:], ".") }

var (
	errMissing = errors.New("there is no such file or folder to copy")
	errHidden  = errors.New("it is left out, as by .dockerignore")
)

func (p *Packer) source(from Source, named string) error {
	name, info, err := from.resolve(named)
	if err != nil {
		return err
	}
	hidden, _ := from.Hidden(name)
	if info.IsDir() {
		before := p.entries
		if err := p.folder(from, name); err != nil || !hidden || p.entries > before {
			return err
		}
	}
	if hidden {
		return errHidden
	}
	if from.Decompress != nil && info.Mode().IsRegular() {
		if wasTar, err := p.archive(from, name); wasTar || err != nil {
			return err
		}
	}
	return p.entry(from, name, path.Base(named), info)
}

// resolve follows the symlinks of a name that an instruction gives.
func (s Source) resolve(name string) (string, fs.FileInfo, error) {
	at, rest := ".", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := rooted(path.Join(at, rest[0]))
		rest = rest[1:]
		info, err := fs.Lstat(s.FS, next)
		if errors.Is(err, fs.ErrNotExist) {
			return "", nil, errMissing
		} else if err != nil {
			return "", nil, err
		}
		isLink := info.Mode()&fs.ModeSymlink != 0
		if hidden, whole := s.Hidden(next); whole || hidden && isLink {
			return "", nil, errHidden
		}
		if !isLink {
			at = next
			continue
		}
		links++
		if links > maxLinks {
			return "", nil, fmt.Errorf("it leads through more than %d symlinks", maxLinks)
		}
		target, err := fs.ReadLink(s.FS, next)
		if err != nil {
			return "", nil, err
		}
		if path.IsAbs(target) {
			at = "."
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	info, err := fs.Lstat(s.FS, at)
	return at, info, err
}

func (p *Packer) folder(from Source, top string) error {
	return fs.WalkDir(from.FS, top, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if hidden, whole := from.Hidden(name); whole && entry.IsDir() {
			return fs.SkipDir
		} else if hidden {
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if name == top {
			return p.write(&tar.Header{Typeflag: tar.TypeDir, Name: inFolder}, nil)
		}
		return p.entry(from, name, inFolder+strings.TrimPrefix(name, top+"/"), info)
	})
}

// entry leaves out what is no file, folder or symlink.
func (p *Packer) entry(from Source, name, as string, info fs.FileInfo) (err error) {
	var target string
	var content io.Reader
	switch info.Mode().Type() {
	case fs.ModeDir:
	case fs.ModeSymlink:
		if target, err = fs.ReadLink(from.FS, name); err != nil {
			return err
		}
	case 0:
		file, err := from.FS.Open(name)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		content = file
	default:
		return nil
	}
	header, err := tar.FileInfoHeader(unnamedOwners{info}, target)
	if err != nil {
		return err
	}
	header.Name = as
	if !from.KeepOwners {
		header.Uid, header.Gid = 0, 0
	}
	return p.write(header, content)
}

// unnamedOwners spares package tar a look-up of names that mean nothing in the sandbox.
type unnamedOwners struct{ fs.FileInfo }

func (unnamedOwners) Uname() (string, error) { return "", nil }
func (unnamedOwners) Gname() (string, error) { return "", nil }

// archive adds the entries of a file, if its content shows it to be a tar.
func (p *Packer) archive(from Source, name string) (wasTar bool, err error) {
	file, err := from.FS.Open(name)
	if err != nil {
		return false, err
	}
	defer func() { _ = file.Close() }()
	plain, err := from.Decompress(file)
	if err != nil {
		return false, fmt.Errorf("decompress it: %w", err)
	}
	defer plain.Close()
	for in := tar.NewReader(plain); ; wasTar = true {
		header, err := in.Next()
		if err != nil && (!wasTar || errors.Is(err, io.EOF)) {
			return wasTar, nil
		} else if err != nil {
			return true, err
		}
		header.Name = inFolder + path.Clean("/" + header.Name)[1:]
		switch header.Typeflag {
		case tar.TypeLink:
			header.Linkname = rooted(header.Linkname)
		case tar.TypeGNUSparse:
			header.Typeflag = tar.TypeReg
		case tar.TypeReg, tar.TypeDir, tar.TypeSymlink:
		default:
			continue
		}
		if err := p.write(header, in); err != nil {
			return true, err
		}
	}
}

func (p *Packer) write(h *tar.Header, content io.Reader) error {
	p.entries++
	if p.entries > MaxEntries {
		return fmt.Errorf("one instruction copies at most %d files and folders", MaxEntries)
	}
	plain := &tar.Header{
		Typeflag: h.Typeflag, Name: h.Name, Linkname: h.Linkname, Mode: h.Mode & 0o7777, Uid: h.Uid, Gid: h.Gid, ModTime: h.ModTime,
	}
	if h.Typeflag == tar.TypeReg {
		plain.Size = h.Size
	}
	if err := p.out.WriteHeader(plain); err != nil || plain.Size == 0 {
		return err
	}
	if _, err := io.CopyN(p.out, content, h.Size); err != nil {
		return fmt.Errorf("copy %.200q: %w", h.Name, err)
	}
	return nil
}
