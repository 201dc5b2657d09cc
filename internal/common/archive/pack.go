// Package archive moves folders between an agent and a sandbox as tar streams.
//
// Neither end trusts the other. A receiver unpacks into an empty staging
// folder, checks the stream's hash, and only then merges the result into place.
// Errors are *wire.Error where the input is at fault.
package archive

import (
	"archive/tar"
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
	if err := packChildren(tw, dir, "."); err != nil {
		return err
	}
	return tw.Close()
}

func packChildren(tw *tar.Writer, dir *os.Root, folder string) error {
	names, err := Children(dir, folder)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := packEntry(tw, dir, path.Join(folder, name)); err != nil {
			return err
		}
	}
	return nil
}

func packEntry(tw *tar.Writer, dir *os.Root, name string) error {
	if len(name) > wire.MaxPathBytes {
		return NameTooLong(name)
	}
	info, err := dir.Lstat(name)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch {
	case info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		if err := tw.WriteHeader(header); err != nil {
			return err
		}
		return packChildren(tw, dir, name)
	case isSymlink(info):
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = dir.Readlink(name); err != nil {
			return err
		}
		return tw.WriteHeader(header)
	case info.Mode().IsRegular():
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		return packFile(tw, dir, header, info)
	}
	return nil
}

func packFile(tw *tar.Writer, dir *os.Root, header *tar.Header, listed fs.FileInfo) error {
	// The name may have become a FIFO or a symlink since it was listed.
	f, err := dir.OpenFile(header.Name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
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
