// Package archive moves folders between an agent and a sandbox as tar streams.
//
// Neither end trusts the other. A receiver unpacks into an empty staging
// folder, checks the stream's hash, and only then merges the result into place.
// Errors are *wire.Error where the input is at fault.
package archive

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Pack writes what dir holds as a tar archive. The same tree gives the same bytes.
//
// It keeps permission bits, modification times in full, empty folders and
// symlinks, which it never follows. It leaves out owners, sockets, FIFOs and devices.
func Pack(w io.Writer, dir *os.Root) error {
	tw := tar.NewWriter(w)
	if err := walk(dir, func(parent *os.Root, name string, info fs.FileInfo) error { return packEntry(tw, parent, name, info) }); err != nil {
		return err
	}
	return tw.Close()
}

// Size adds up the files that Pack would write. It stops once they pass wire.MaxFileBytes.
func Size(dir *os.Root) (total int64, err error) {
	err = walk(dir, func(_ *os.Root, _ string, info fs.FileInfo) error {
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

func packEntry(tw *tar.Writer, parent *os.Root, name string, info fs.FileInfo) (err error) {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch {
	case info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		return tw.WriteHeader(header)
	case isSymlink(info):
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = parent.Readlink(path.Base(name)); err != nil {
			return err
		}
		return tw.WriteHeader(header)
	case info.Mode().IsRegular():
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		return packFile(tw, parent, header, info)
	}
	return nil
}

func packFile(tw *tar.Writer, parent *os.Root, header *tar.Header, listed fs.FileInfo) error {
	// The name may have become a FIFO or a symlink since it was listed.
	f, err := parent.OpenFile(path.Base(header.Name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	opened, err := f.Stat()
	if err != nil {
		return err
	}
	if !opened.Mode().IsRegular() || !os.SameFile(listed, opened) {
		return fmt.Errorf("%.200q was replaced while it was being read", header.Name)
	}
	if err := tw.WriteHeader(header); err != nil {
		return err
	}
	n, err := io.Copy(tw, io.LimitReader(f, header.Size))
	if err == nil && n < header.Size {
		return fmt.Errorf("%.200q shrank while it was being read", header.Name)
	}
	return err
}
