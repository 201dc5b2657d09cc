// Package archive moves folders between an agent and a sandbox as tar streams.
//
// Neither end trusts the other. A receiver unpacks into an empty staging
// folder, checks the stream's hash, and only then merges the result into place.
// Errors are *wire.Error where the input is at fault.
package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// maxBufferedBytes is the size up to which a file is read before its header is written, so that it may shrink meanwhile.
	maxBufferedBytes = 4 << 20
	// maxReads is how often such a file is read, if it changes each time.
	maxReads = 4
	// sameFilePrefix starts the PAX comment that the names of one file share. Each has the whole content
	// too: older receivers refuse a hard link's own kind of entry, and every tar ignores a comment.
	sameFilePrefix = "same file "
)

// PackOptions change an archive. The zero value changes nothing.
type PackOptions struct {
	// Paths are the folder's absolute paths. A symlink that leads into it by one of them is written as a relative one.
	Paths []string
	// HardLinks marks the names that are one file.
	HardLinks bool
	// Excludes and Held say what to leave out, with all that it holds.
	Excludes Excludes
	Held     map[string]bool
	// Visit, if set, is told of each entry once that is written, and whether it is marked as a hard link.
	Visit func(e Entry, hardLinked bool)
}

// Pack writes what dir holds as a tar archive. The same tree gives the same bytes.
//
// It keeps permission bits, modification times in full, empty folders and symlinks, which it never follows.
// It leaves out owners, and what is removed while it works. It also leaves out sockets, FIFOs and devices, and counts those.
func Pack(w io.Writer, dir *os.Root, options PackOptions) (skipped int, err error) {
	p := &packer{PackOptions: options, out: tar.NewWriter(w), numbers: map[[2]uint64]int{}, hash: wire.NewContentHash()}
	if err := Walk(dir, p.entry); err != nil {
		return 0, err
	}
	return p.skipped, p.out.Close()
}

// Size adds up the files that Pack would write. It stops once they pass wire.MaxFileBytes.
func Size(dir *os.Root, excludes Excludes) (total int64, err error) {
	err = Walk(dir, func(_ *os.Root, name string, info fs.FileInfo) error {
		if excludes.Match(name, info.IsDir()) {
			return fs.SkipDir
		}
		if info.Mode().IsRegular() {
			total += min(info.Size(), wire.MaxFileBytes+1)
		}
		if total > wire.MaxFileBytes {
			return fs.SkipAll
		}
		return nil
	})
	if errors.Is(err, fs.SkipAll) {
		err = nil
	}
	return total, err
}

type packer struct {
	PackOptions
	out     *tar.Writer
	skipped int
	numbers map[[2]uint64]int // of the files that have several names, by device and inode
	buffer  bytes.Buffer
	hash    hash.Hash
}

func headerOf(kind byte, name string, info fs.FileInfo) *tar.Header {
	return &tar.Header{Typeflag: kind, Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
}

func (p *packer) entry(parent *os.Root, name string, info fs.FileInfo) error {
	switch {
	case p.Held[name], p.Excludes.Match(name, info.IsDir()):
		return fs.SkipDir
	case info.IsDir():
		return p.write(headerOf(tar.TypeDir, name+"/", info), nil)
	case isSymlink(info):
		return p.symlink(parent, name, info)
	case info.Mode().IsRegular():
		return p.file(parent, name)
	}
	p.skipped++
	return nil
}

func (p *packer) symlink(parent *os.Root, name string, info fs.FileInfo) error {
	target, err := parent.Readlink(path.Base(name))
	if isGone(err) || errors.Is(err, syscall.EINVAL) { // the name is no symlink any more
		return nil
	} else if err != nil {
		return err
	}
	header := headerOf(tar.TypeSymlink, name, info)
	header.Linkname = p.relative(name, target)
	return p.write(header, nil)
}

func (p *packer) write(header *tar.Header, content io.Reader) error {
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	if header.Size > 0 {
		if p.Visit != nil {
			content = io.TeeReader(content, p.hash)
		}
		if _, err := io.CopyN(p.out, content, header.Size); err != nil {
			return err
		}
	}
	if p.Visit != nil {
		p.Visit(entryOf(path.Clean(header.Name), header, p.hash), header.PAXRecords != nil)
	}
	return nil
}

// relative leaves a target with ".." as it is, since where that leads depends on the symlinks before it.
func (p *packer) relative(link, target string) string {
	if !path.IsAbs(target) || slices.Contains(strings.Split(target, "/"), "..") {
		return target
	}
	for _, top := range p.Paths {
		if rest, err := filepath.Rel(top, target); err == nil && filepath.IsLocal(rest) {
			target, _ = filepath.Rel(path.Dir(link), rest) // both are local
			break
		}
	}
	return target
}

// file describes what it opens, since the name may have been given to another file after it was listed.
func (p *packer) file(parent *os.Root, name string) error {
	f, err := parent.OpenFile(path.Base(name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		if now, statErr := parent.Lstat(path.Base(name)); isGone(err) || statErr == nil && !now.Mode().IsRegular() {
			return nil
		}
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	content, size := io.Reader(f), info.Size()
	if size <= maxBufferedBytes {
		if info, err = p.read(f, info); err != nil {
			return err
		}
		content, size = &p.buffer, int64(p.buffer.Len())
	}
	header := headerOf(tar.TypeReg, name, info)
	header.Size, header.PAXRecords = size, p.markSameFile(info)
	if err = p.write(header, content); errors.Is(err, io.EOF) {
		return invalid("%.200q was cut short while it was being read; try again when nothing writes to it", name)
	}
	return err
}

// read fills the buffer with a small file, and describes what it has read. It starts again if the file was changed meanwhile.
func (p *packer) read(f *os.File, info fs.FileInfo) (fs.FileInfo, error) {
	for reads := 1; ; reads++ {
		p.buffer.Reset()
		p.buffer.Grow(int(info.Size()) + bytes.MinRead)
		if _, err := p.buffer.ReadFrom(io.NewSectionReader(f, 0, info.Size())); err != nil {
			return nil, err
		}
		now, err := f.Stat()
		if err != nil || reads == maxReads || now.Size() > maxBufferedBytes || now.Size() == info.Size() && now.ModTime().Equal(info.ModTime()) {
			return info, err
		}
		info = now
	}
}

func (p *packer) markSameFile(info fs.FileInfo) map[string]string {
	status := info.Sys().(*syscall.Stat_t)
	if !p.HardLinks || status.Nlink < 2 {
		return nil
	}
	id := [2]uint64{uint64(status.Dev), status.Ino} //nolint:unconvert // Dev is narrower on macOS
	if p.numbers[id] == 0 {
		p.numbers[id] = len(p.numbers) + 1
	}
	return map[string]string{"comment": sameFilePrefix + strconv.Itoa(p.numbers[id])}
}
