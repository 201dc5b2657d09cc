package layer

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	maxPathBytes = unix.PathMax - 1
	// maxNamesBytes bounds the child's memory, since the library remembers every name.
	maxNamesBytes = 256 << 20
	// capabilityRecord is the only extended attribute that is kept.
	capabilityRecord   = "SCHILY.xattr.security.capability"
	maxCapabilityBytes = 24
)

// filter copies a tar without its devices and with only known fields, and stops at the limits.
func (u unpacking) filter(w io.Writer, r io.Reader) error {
	in, out := tar.NewReader(r), tar.NewWriter(w)
	var (
		total      Usage
		namesBytes int
		devices    = map[string]bool{}
		buffer     = make([]byte, bufferBytes)
	)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return out.Close()
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) { // clean judges paths
			return err
		}
		total.Entries++
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		entry, err := u.clean(header)
		if err != nil {
			return fmt.Errorf("%w: %.200q %w", ErrInvalid, header.Name, err)
		}
		// A sparse file counts in full, since it is written in full.
		total.Bytes += min(entry.Size, u.Limits.Bytes+1)
		if err := u.Limits.check(total); err != nil {
			return err
		}
		if namesBytes += len(entry.Name) + len(entry.Linkname); namesBytes > maxNamesBytes {
			return fmt.Errorf("%w: its names take more than %d bytes", ErrTooLarge, maxNamesBytes)
		}
		if entry.Typeflag == tar.TypeChar || entry.Typeflag == tar.TypeBlock || entry.Typeflag == tar.TypeLink && devices[entry.Linkname] {
			devices[entry.Name] = true
			continue
		}
		delete(devices, entry.Name)
		if err := out.WriteHeader(entry); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(out, in, buffer); err != nil {
			return err
		}
	}
}

// clean returns what is kept of an entry. Its error is a phrase to follow the entry's name.
func (u unpacking) clean(h *tar.Header) (*tar.Header, error) {
	name, err := localPath(h.Name)
	if err != nil {
		return nil, err
	}
	if base := path.Base(name); base == ".wh." || base == ".wh.." || base == ".wh..." {
		return nil, errors.New("is a whiteout that names no file")
	}
	entry := &tar.Header{
		Format: tar.FormatPAX, Typeflag: h.Typeflag, Name: name, ModTime: h.ModTime,
		Mode: h.Mode & 0o7777, Uid: idInRange(h.Uid), Gid: idInRange(h.Gid),
	}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		entry.Typeflag, entry.Size = tar.TypeReg, h.Size
	case tar.TypeLink:
		if entry.Linkname, err = localPath(h.Linkname); err != nil {
			return nil, fmt.Errorf("links to a path that %w", err)
		}
	case tar.TypeSymlink:
		entry.Linkname = h.Linkname
	case tar.TypeDir, tar.TypeFifo, tar.TypeChar, tar.TypeBlock:
	default:
		return nil, fmt.Errorf("has the unknown type %q", h.Typeflag)
	}
	if !u.Ranged {
		entry.Mode &^= unix.S_ISUID | unix.S_ISGID // they would lend the worker's own user
	} else if value := h.PAXRecords[capabilityRecord]; value != "" && (entry.Typeflag == tar.TypeReg || entry.Typeflag == tar.TypeLink) {
		if len(value) > maxCapabilityBytes {
			return nil, errors.New("has capabilities of an unknown form")
		}
		entry.PAXRecords = map[string]string{capabilityRecord: value}
	}
	return entry, nil
}

// localPath takes an absolute path as one from the layer's top.
func localPath(name string) (string, error) {
	if len(name) > maxPathBytes {
		return "", fmt.Errorf("is longer than %d bytes", maxPathBytes)
	}
	name = path.Clean(strings.TrimLeft(name, "/"))
	if !filepath.IsLocal(name) {
		return "", errors.New("leads outside the image")
	}
	return strings.Clone(name), nil // or it would keep its whole header in memory
}

func idInRange(id int) int {
	if id < 0 || id >= rangeSize {
		return nobodyID
	}
	return id
}
