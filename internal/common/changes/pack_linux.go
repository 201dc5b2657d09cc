package changes

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"
)

// Pack writes, as a plain tar, how a tree differs from its last index. With no index that is all of it.
//
// It keeps modes, owners, modification times in full, symlinks, FIFOs, hard links within a Folder,
// file capabilities and user.* attributes. It leaves out sockets and devices.
func Pack(ctx context.Context, w io.Writer, tree Tree, last Index) (Packed, error) {
	old, err := last.parse(tree.Limits)
	if err != nil {
		return Packed{}, err
	}
	s := newScanner(tree)
	tops, err := s.scan(ctx, old)
	if err != nil {
		return Packed{}, err
	}
	buffered := bufio.NewWriterSize(w, bufferBytes)
	p := &packer{scanner: s, out: tar.NewWriter(buffered), budget: budget{limits: tree.Limits}}
	for i, top := range tops {
		if !top.needed() {
			continue
		}
		if err := visit(s.Folders[i], func(at place) error { return p.folder(ctx, at, top.name, top) }); err != nil {
			return Packed{}, err
		}
	}
	if err := cmp.Or(p.out.Close(), buffered.Flush()); err != nil {
		return Packed{}, err
	}
	return Packed{Index: s.finish(tops), Entries: p.budget.entries}, nil
}

// A packer writes what a scanner has found.
type packer struct {
	scanner *scanner
	out     *tar.Writer
	budget  budget
	holes   int64
}

func (p *packer) entry(kind Kind, path string, n *node) Entry {
	e := Entry{Kind: kind, Path: path, Mode: n.mode & 0o7777, Modified: time.Unix(n.mtime.Unix())}
	e.UID, e.GID = p.scanner.Owners.inLayer(n.uid, n.gid)
	return e
}

func (p *packer) write(e Entry) error {
	if err := p.budget.add(e.Path, e.Size); err != nil {
		return err
	}
	return p.out.WriteHeader(e.Header())
}

// folder writes the folder that the cursor is in.
func (p *packer) folder(ctx context.Context, at place, path string, n *node) (err error) {
	var entries []Entry
	if path != "" {
		e := p.entry(Dir, path, n)
		if e.Xattrs, err = readXattrs(at.fd(), p.scanner.buffer); err != nil {
			return failedAt(path, err)
		}
		entries = append(entries, e)
	}
	if n.opaque {
		entries = append(entries, Entry{Kind: Opaque, Path: cmp.Or(path, ".")})
	}
	for _, name := range n.removed {
		entries = append(entries, Entry{Kind: Whiteout, Path: join(path, name)})
	}
	for _, e := range entries {
		if err := p.write(e); err != nil {
			return failedAt(e.Path, err)
		}
	}
	if n.renamed {
		return at.throughOverlay(func(at place) error { return p.children(ctx, at, path, n) })
	}
	return p.children(ctx, at, path, n)
}

func (p *packer) children(ctx context.Context, at place, folder string, parent *node) error {
	for _, n := range parent.nodes {
		if !n.needed() {
			continue
		}
		path := join(folder, n.name)
		if !n.isDir() {
			if err := p.leaf(ctx, at, path, n); err != nil {
				return failedAt(path, err)
			}
			continue
		}
		if err := at.down(n.name); err != nil {
			return failedAt(path, err)
		}
		if err := errors.Join(p.folder(ctx, at, path, n), at.up()); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func (p *packer) leaf(ctx context.Context, at place, path string, n *node) (err error) {
	if n.link != nil {
		if first := n.link.first; first != nil {
			n.changed, n.doubted, n.sum = first.changed, first.doubted, first.sum
			e := p.entry(HardLink, path, n)
			e.Target = n.link.path
			return p.write(e)
		}
		n.link.first, n.link.path = n.record, path
	}
	switch n.mode & unix.S_IFMT {
	case unix.S_IFREG:
		return p.file(ctx, at, path, n)
	case unix.S_IFIFO:
		return p.write(p.entry(FIFO, path, n))
	case unix.S_IFLNK:
		e := p.entry(Symlink, path, n)
		if e.Target, err = readLink(at.fd(), n.name, p.scanner.buffer); err != nil {
			return err
		}
		return p.write(e)
	}
	return p.write(Entry{Kind: Whiteout, Path: path})
}

func (p *packer) file(ctx context.Context, at place, path string, n *node) error {
	if p.holes += min(n.holes, maxHoleBytes+1); p.holes > maxHoleBytes {
		return fmt.Errorf("%w: its sparse files have more than %d bytes of holes", ErrTooLarge, int64(maxHoleBytes))
	}
	f, err := p.scanner.open(at, n)
	if err != nil {
		return err
	}
	defer f.Close()
	e := p.entry(File, path, n)
	e.Size, e.Xattrs = n.size, n.xattrs
	if err := p.write(e); err != nil {
		return err
	}
	if !n.doubted {
		return copyContent(ctx, p.out, f, n.size, p.scanner.buffer)
	}
	sum := sha256.New()
	err = copyContent(ctx, io.MultiWriter(p.out, sum), f, n.size, p.scanner.buffer)
	n.sum = string(sum.Sum(nil))
	return err
}
