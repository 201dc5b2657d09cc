package files

import (
	"bufio"
	"cmp"
	"hash"
	"io"
	"os"
	"path"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var errTooLarge = wire.Errorf(wire.CodeTooLarge, "the file or folder is over the limit of %d bytes (1 GiB)", wire.MaxFileBytes)

// A download is what a get has sent.
type download struct {
	content *wire.Content
	skipped int // a folder's FIFOs, sockets and devices
}

// A recipient is the other end of a get.
type recipient struct {
	out     io.Writer
	answers io.Reader
	sync    wire.Sync
}

func (w workspace) get(p string, to recipient) (download, error) {
	name, err := w.resolve(p, followLast)
	if err != nil {
		return download{}, err
	}
	f, err := w.OpenFile(name, readFlags, 0)
	if err != nil {
		return download{}, err
	}
	defer f.Close()
	asked, _ := wire.WorkspacePath(p) // it has been resolved
	paths := []string{path.Join(w.Name(), name), path.Join(wire.Workspace, name), path.Join(wire.Workspace, asked)}
	return send(p, f, func() (*os.Root, error) { return w.OpenRoot(name) }, paths, to)
}

// send writes f, which is at p. If that is a folder, open opens it, and paths are its absolute ones.
func send(p string, f *os.File, open func() (*os.Root, error), paths []string, to recipient) (got download, err error) {
	info, err := f.Stat()
	if err != nil {
		return got, err
	}
	sent := NewMeter()
	buffered := bufio.NewWriterSize(io.MultiWriter(sent, to.out), stream.MaxPayloadBytes)
	switch {
	case info.IsDir():
		got.skipped, err = pack(open, paths, to, buffered)
	case !info.Mode().IsRegular():
		err = invalid("%.200q is neither a file nor a folder", p)
	case info.Size() > wire.MaxFileBytes:
		err = errTooLarge
	default:
		_, err = io.Copy(buffered, io.LimitReader(f, cmp.Or(info.Size(), wire.MaxFileBytes))) // a file in /proc has no size
	}
	if err == nil {
		err = buffered.Flush()
	}
	got.content = &wire.Content{Folder: info.IsDir(), Mode: uint32(info.Mode().Perm()), Size: sent.Size, Hash: sent.Digest(), Modified: wire.ModifiedAt(info.ModTime())}
	return got, err
}

func pack(open func() (*os.Root, error), paths []string, to recipient, out *bufio.Writer) (skipped int, err error) {
	excludes, err := archive.ParseExcludes(to.sync.Exclude)
	if err != nil {
		return 0, err
	}
	folder, err := open()
	if err != nil {
		return 0, err
	}
	defer folder.Close()
	// Adding up first refuses at once what would fail only after a gigabyte.
	switch total, err := archive.Size(folder, excludes); {
	case total > wire.MaxFileBytes:
		return 0, errTooLarge
	case wire.CodeOf(err) != "": // Pack reports what cannot be read
		return 0, err
	}
	options := archive.PackOptions{Paths: paths, HardLinks: true, Excludes: excludes}
	if to.sync.Compare {
		if options.Held, err = offerIndex(folder, options, out, to.answers); err != nil {
			return 0, err
		}
	}
	return archive.Pack(out, folder, options)
}

// A Meter counts and hashes what is written to it, up to wire.MaxFileBytes.
type Meter struct {
	hash hash.Hash
	Size int64
}

// NewMeter returns an empty Meter.
func NewMeter() *Meter { return &Meter{hash: wire.NewContentHash()} }

func (m *Meter) Write(p []byte) (int, error) {
	m.Size += int64(len(p))
	if m.Size > wire.MaxFileBytes {
		return 0, errTooLarge
	}
	return m.hash.Write(p)
}

// Digest returns the hash of what has been written.
func (m *Meter) Digest() wire.Digest { return wire.Digest(m.hash.Sum(nil)) }

// Matches reports whether what has been written has the size and the hash of want.
func (m *Meter) Matches(want *wire.Content) bool {
	return m.Size == want.Size && m.Digest() == want.Hash
}
