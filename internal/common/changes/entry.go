package changes

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/archive"
)

const (
	whiteoutPrefix = ".wh."
	opaqueName     = ".wh..wh..opq"
	// A file's own name may start like a whiteout. Other tools then see escapedPrefix in
	// its place, and the true paths are in these PAX records, which those tools ignore.
	escapedPrefix = ".wh~"
	pathRecord    = "SANDYARD.path"
	linkRecord    = "SANDYARD.linkpath"

	xattrRecord = "SCHILY.xattr."
	// capabilityXattr is kept, and so are the user.* attributes that are not an overlay's.
	capabilityXattr    = "security.capability"
	maxCapabilityBytes = 24
)

// A Kind is what an entry does.
type Kind byte

// The kinds. Whiteout removes its path, and Opaque removes what lower layers have in its folder.
const (
	File     Kind = tar.TypeReg
	Dir      Kind = tar.TypeDir
	Symlink  Kind = tar.TypeSymlink
	HardLink Kind = tar.TypeLink
	FIFO     Kind = tar.TypeFifo
	Whiteout Kind = 'w'
	Opaque   Kind = 'o'
)

// An Entry is one change.
type Entry struct {
	Kind Kind
	// Path is clean and relative. The layer's top is ".".
	Path string
	// Target is a symlink's text, or the Path of a hard link's file.
	Target   string
	Mode     uint32
	UID, GID int
	Size     int64
	Modified time.Time
	Xattrs   map[string]string
}

func keepsXattr(name string) bool {
	return name == capabilityXattr || strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, string(UserMarks))
}

// A PAX key ends at the first "=". These are GNU tar's escapes.
var (
	xattrEscaper   = strings.NewReplacer("%", "%25", "=", "%3D")
	xattrUnescaper = strings.NewReplacer("%25", "%", "%3D", "=")
)

// Header returns the entry as a tar has it.
func (e Entry) Header() *tar.Header {
	h := &tar.Header{
		Format: tar.FormatPAX, Typeflag: byte(e.Kind), Linkname: e.Target, Size: e.Size,
		Mode: int64(e.Mode), Uid: e.UID, Gid: e.GID, ModTime: e.Modified, PAXRecords: map[string]string{},
	}
	escape := func(name, record string) string {
		escaped := strings.ReplaceAll("/"+name, "/"+whiteoutPrefix, "/"+escapedPrefix)[1:]
		if escaped != name {
			h.PAXRecords[record] = name
		}
		return escaped
	}
	h.Name = escape(e.Path, pathRecord)
	switch e.Kind {
	case Dir:
		h.Name += "/"
	case HardLink:
		h.Linkname = escape(e.Target, linkRecord)
	case Whiteout:
		folder, base := path.Split(h.Name)
		h.Typeflag, h.Name = tar.TypeReg, folder+whiteoutPrefix+base
	case Opaque:
		h.Typeflag, h.Name = tar.TypeReg, path.Join(h.Name, opaqueName)
	case File, Symlink, FIFO:
	}
	for name, value := range e.Xattrs {
		h.PAXRecords[xattrRecord+xattrEscaper.Replace(name)] = value
	}
	return h
}

// A Reader reads the entries of a plain tar that nobody vouches for. It leaves out
// devices and unknown attributes, and stops at the limits. An error is its source's, ErrInvalid or ErrTooLarge.
type Reader struct {
	source  *source
	tar     *tar.Reader
	budget  budget
	devices map[string]bool
}

// NewReader returns a Reader of r.
func NewReader(r io.Reader, limits Limits) *Reader {
	s := &source{archive.Source{From: r}}
	return &Reader{source: s, tar: tar.NewReader(s), budget: budget{limits: limits}, devices: map[string]bool{}}
}

// Read reads the content of the current File.
func (r *Reader) Read(p []byte) (int, error) {
	n, err := r.tar.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = r.source.blame(err)
	}
	return n, err
}

// Next returns io.EOF at the tar's end marker.
func (r *Reader) Next() (Entry, error) {
	for {
		h, err := r.tar.Next()
		if errors.Is(err, io.EOF) {
			return Entry{}, err
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) { // localPath judges paths
			return Entry{}, r.source.blame(err)
		}
		if h.Typeflag == tar.TypeXGlobalHeader {
			if err := r.budget.add("", 0); err != nil {
				return Entry{}, err
			}
			continue
		}
		e, err := entryOf(h)
		if err != nil {
			return Entry{}, fmt.Errorf("%w: %.200q %w", ErrInvalid, h.Name, err)
		}
		if err := r.budget.add(e.Path, e.Size); err != nil {
			return Entry{}, err
		}
		if h.Typeflag == tar.TypeChar || h.Typeflag == tar.TypeBlock || e.Kind == HardLink && r.devices[e.Target] {
			r.devices[e.Path] = true
			continue
		}
		delete(r.devices, e.Path)
		return e, nil
	}
}

// entryOf returns what is kept of a header. Its error is a phrase to follow the entry's name.
func entryOf(h *tar.Header) (Entry, error) {
	e := Entry{Kind: Kind(h.Typeflag), Mode: uint32(h.Mode & 0o7777), UID: idInRange(h.Uid), GID: idInRange(h.Gid), Modified: h.ModTime}
	name := h.Name
	switch folder, base := path.Split(strings.TrimRight(name, "/")); {
	case base == opaqueName:
		e.Kind, name = Opaque, folder
	case base == ".wh." || base == ".wh.." || base == ".wh...":
		return e, errors.New("is a whiteout that names no file")
	case strings.HasPrefix(base, whiteoutPrefix):
		e.Kind, name = Whiteout, folder+base[len(whiteoutPrefix):]
	case h.Typeflag == tar.TypeReg, h.Typeflag == tar.TypeCont, h.Typeflag == tar.TypeGNUSparse:
		e.Kind, e.Size = File, h.Size
	case e.Kind == Symlink:
		e.Target = h.Linkname
	case e.Kind == HardLink:
		target, err := localPath(cmp.Or(h.PAXRecords[linkRecord], h.Linkname))
		if err != nil {
			return e, fmt.Errorf("links to a path that %w", err)
		}
		e.Target = target
	case e.Kind != Dir && e.Kind != FIFO && h.Typeflag != tar.TypeChar && h.Typeflag != tar.TypeBlock:
		return e, fmt.Errorf("has the unknown type %q", h.Typeflag)
	}
	var err error
	if e.Path, err = localPath(cmp.Or(h.PAXRecords[pathRecord], name)); err != nil {
		return e, err
	}
	if e.Kind == File || e.Kind == Dir {
		e.Xattrs, err = xattrsOf(h)
	}
	return e, err
}

func xattrsOf(h *tar.Header) (map[string]string, error) {
	xattrs := map[string]string{}
	for record, value := range h.PAXRecords {
		if name, found := strings.CutPrefix(record, xattrRecord); found && keepsXattr(name) && !strings.Contains(name, "\x00") {
			xattrs[xattrUnescaper.Replace(name)] = value
		}
	}
	if len(xattrs[capabilityXattr]) > maxCapabilityBytes {
		return nil, errors.New("has capabilities of an unknown form")
	}
	return xattrs, nil
}

// localPath takes an absolute path as one from the layer's top.
func localPath(name string) (string, error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	switch {
	case len(name) > maxPathBytes:
		return "", fmt.Errorf("is longer than %d bytes", maxPathBytes)
	case !filepath.IsLocal(name) || strings.Contains(name, "\x00"):
		return "", errors.New("leads outside the image")
	}
	return strings.Clone(name), nil // or it would keep its whole header in memory
}
