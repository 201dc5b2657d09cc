package changes

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Scan returns the index of files that Unpack has just written, so that Pack finds only later
// changes. No job may have run in between.
func Scan(ctx context.Context, tree Tree) (Index, error) {
	s := newScanner(tree)
	s.fresh = true
	top, err := s.scan(ctx, nil)
	if err != nil {
		return nil, err
	}
	return s.finish(top), nil
}

// A node is a file as a scan has found it.
type node struct {
	*record
	uid, gid uint32
	mtime    unix.Timespec
	holes    int64
	xattrs   map[string]string // of a file that has been opened
	// link is set if the file has several names.
	link *link
	// volatile says that its file system does not stamp every write.
	volatile bool
	// differs says that it is not as the last index has it.
	differs bool

	// A folder may replace all that was in it, or some names. It may have to be read through the overlay.
	opaque, renamed bool
	removed         []string
	// nodes are those of its children that Pack may have to write.
	nodes []*node
}

// A link is what the names of one file share. If one is written, all are: a layer needs no file of another.
type link struct {
	differs bool
	// first is the name that was written with the content, and path is where.
	first *record
	path  string
}

type linkKey struct {
	folder        string
	device, inode uint64
	modified      int64 // tells apart inodes of one number, in an overlay of several file systems
}

func (s stamp) isDir() bool { return s.mode&unix.S_IFMT == unix.S_IFDIR }

// needed reports whether the layer has the node. It has every folder above a change.
func (n *node) needed() bool {
	return n.differs || n.link != nil && n.link.differs || slices.ContainsFunc(n.nodes, (*node).needed)
}

// A scanner compares a tree with its last index.
type scanner struct {
	Tree
	// fresh says that the files are known to be in layers already.
	fresh   bool
	settled time.Time
	// unlocked says that a file's stamp dates from the scanner's own chmod.
	unlocked bool
	entries  int64
	links    map[linkKey]*link
	volatile map[uint64]bool // by device
	buffer   []byte
}

// A place is where a scan or a pack has got to.
type place struct {
	*cursor
	folder Folder
	// merged says that the cursor is in folder.Merged.
	merged bool
	// device is that of folder.Path.
	device uint64
}

func newScanner(tree Tree) *scanner {
	tree.Folders = slices.SortedFunc(slices.Values(tree.Folders), func(a, b Folder) int { return strings.Compare(a.Name, b.Name) })
	return &scanner{Tree: tree, settled: settle(), links: map[linkKey]*link{}, volatile: map[uint64]bool{}, buffer: make([]byte, bufferBytes)}
}

// scan returns a node for each of the folders.
func (s *scanner) scan(ctx context.Context, last *record) ([]*node, error) {
	var tops []*node
	for _, folder := range s.Folders {
		old := last
		if folder.Name != "" {
			old = last.child(folder.Name)
			s.entries++
		}
		err := visit(folder, func(at place) error {
			markIntact(ctx, at, old)
			top := s.newNode(at, folder.Name, &at.here().status, old)
			tops = append(tops, top)
			return s.folder(ctx, at, folder.Name, top, old, folder.Upper != "")
		})
		if err != nil {
			return nil, err
		}
	}
	return tops, nil
}

func (s *scanner) finish(tops []*node) Index {
	if s.unlocked {
		settle()
	}
	if len(tops) == 1 && tops[0].name == "" {
		return tops[0].index()
	}
	all := &record{}
	for _, top := range tops {
		all.children = append(all.children, top.record)
	}
	return all.index()
}

func visit(folder Folder, step func(place) error) error {
	c, err := openCursor(folder.Path, toRead)
	if err != nil {
		return err
	}
	return errors.Join(step(place{cursor: c, folder: folder, device: c.here().status.Dev}), c.close())
}

// throughOverlay calls step at the same place in the merged view.
func (at place) throughOverlay(step func(place) error) error {
	if at.folder.Merged == "" {
		return ErrNeedsMerged
	}
	c, err := openCursor(at.folder.Merged, toRead)
	if err != nil {
		return err
	}
	if err = c.moveTo(at.names); err == nil {
		err = step(place{cursor: c, folder: at.folder, merged: true, device: at.device})
	}
	return errors.Join(err, c.close())
}

func stampOf(status *unix.Stat_t) stamp {
	return stamp{mode: status.Mode, inode: status.Ino, size: status.Size, modified: status.Mtim.Nano(), changed: status.Ctim.Nano()}
}

func (s *scanner) newNode(at place, name string, status *unix.Stat_t, old *record) *node {
	n := &node{record: &record{name: name, stamp: stampOf(status)}, uid: status.Uid, gid: status.Gid, mtime: status.Mtim}
	n.doubted = n.youngAt(s.settled)
	n.differs = old == nil || old.stamp != n.stamp || old.doubted
	if status.Nlink > 1 && !n.isDir() {
		key := linkKey{at.folder.Name, status.Dev, status.Ino, n.modified}
		if at.merged {
			key.device = at.device
		}
		if s.links[key] == nil {
			s.links[key] = &link{}
		}
		n.link = s.links[key]
	}
	return n
}

// folder fills in the folder that the cursor is in. lower says that lower layers show through the one above it.
func (s *scanner) folder(ctx context.Context, at place, path string, n *node, old *record, lower bool) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if at.folder.Upper != "" && !at.merged {
		opaque, renamed, err := at.folder.Upper.marks(at.fd())
		if err != nil {
			return failedAt(path, err)
		}
		n.partial, n.renamed = lower && !opaque && !renamed, renamed
	}
	if lower && !n.partial && (old == nil || old.partial) {
		n.opaque, n.differs, old = true, true, nil
	}
	if n.renamed {
		return at.throughOverlay(func(at place) error { return s.children(ctx, at, path, n, old) })
	}
	if old != nil && old.intact && !at.merged && old.stamp == n.stamp && old.partial == n.partial {
		n.children = old.children
		return s.count(old.beneath)
	}
	return s.children(ctx, at, path, n, old)
}

func (s *scanner) count(entries int64) error {
	s.entries += entries
	return s.Limits.Check(0, s.entries)
}

func (s *scanner) children(ctx context.Context, at place, path string, n *node, old *record) error {
	names, err := at.list(s.buffer)
	if err != nil {
		return failedAt(path, err)
	}
	if err := s.count(int64(len(names))); err != nil {
		return err
	}
	slices.Sort(names)
	n.children = make([]*record, 0, len(names))
	for _, name := range names {
		childPath := join(path, name)
		if slices.Contains(s.Skip, childPath) {
			continue
		}
		child, err := s.child(ctx, at, childPath, name, old.child(name), n.partial)
		if err != nil {
			return err
		}
		if child == nil {
			continue
		}
		n.children = append(n.children, child.record)
		if child.differs || child.link != nil || len(child.nodes) > 0 {
			n.nodes = append(n.nodes, child)
		}
	}
	if old != nil {
		for _, was := range old.children {
			if was.mode != 0 && n.child(was.name) == nil {
				n.removed, n.differs = append(n.removed, was.name), true
			}
		}
	}
	return nil
}

// child returns nil for what no layer holds.
func (s *scanner) child(ctx context.Context, at place, path, name string, old *record, lower bool) (*node, error) {
	if len(path) > maxPathBytes {
		return nil, fmt.Errorf("%w: the path that starts %.80q is longer than %d bytes", ErrTooLarge, path, maxPathBytes)
	}
	var status unix.Stat_t
	if err := unix.Fstatat(at.fd(), name, &status, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return nil, failedAt(path, err)
	}
	kind := status.Mode & unix.S_IFMT
	if kind == unix.S_IFCHR || kind == unix.S_IFBLK || kind == unix.S_IFSOCK {
		if !lower {
			return nil, nil
		}
		// An overlay's whiteout is a device. A socket hides a lower file just as well.
		return &node{record: &record{name: name}, differs: old == nil || old.mode != 0}, nil
	}
	n := s.newNode(at, name, &status, old)
	switch kind {
	case unix.S_IFDIR:
		if err := at.down(name); err != nil {
			return nil, failedAt(path, err)
		}
		return n, errors.Join(s.folder(ctx, at, path, n, old, lower), at.up())
	case unix.S_IFREG:
		n.holes = max(0, status.Size-status.Blocks*512)
		if err := s.file(ctx, at, n, old, status.Dev); err != nil {
			return nil, failedAt(path, err)
		}
	}
	if n.link != nil && n.differs {
		n.link.differs = true
	}
	return n, nil
}

// file goes by the content where the stamp is in doubt.
func (s *scanner) file(ctx context.Context, at place, n *node, old *record, device uint64) error {
	volatile, known := s.volatile[device]
	if !known {
		volatile = device != at.here().status.Dev || !stampsMappedWrites(at.fd())
		s.volatile[device] = volatile
	}
	n.volatile = volatile
	hashed := old != nil && old.sum != "" && old.stamp == n.stamp
	if !hashed && (!s.fresh || !volatile) {
		return nil
	}
	f, err := s.open(at, n)
	if err != nil {
		return err
	}
	defer f.Close()
	sum := sha256.New()
	if err := copyContent(ctx, sum, f, n.size, s.buffer); err != nil {
		return err
	}
	n.sum = string(sum.Sum(nil))
	n.differs = old == nil || n.sum != old.sum
	if !n.doubted {
		n.sum = ""
	}
	return nil
}

// open opens a file that is about to be read, and decides whether its stamp will tell of later writes.
func (s *scanner) open(at place, n *node) (*os.File, error) {
	const flags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY
	fd, err := openSame(at.fd(), n.name, flags, n.inode)
	if errors.Is(err, unix.EACCES) && chmodAt(at.fd(), n.name, n.mode|unix.S_IRUSR) == nil {
		fd, err = openSame(at.fd(), n.name, flags, n.inode)
		var status unix.Stat_t
		if err == nil {
			n.xattrs, err = readXattrs(fd, s.buffer) // they are closed along with the content
		}
		err = errors.Join(err, chmodAt(at.fd(), n.name, n.mode), unix.Fstat(fd, &status))
		n.changed, s.unlocked = status.Ctim.Nano(), true
		n.doubted = n.doubted || n.youngAt(time.Now())
	} else if err == nil {
		n.xattrs, err = readXattrs(fd, s.buffer)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	n.doubted = n.doubted || n.volatile || !protectPages(fd)
	return os.NewFile(uintptr(fd), n.name), nil
}

// copyContent copies exactly size bytes, and ends early with ctx.
func copyContent(ctx context.Context, w io.Writer, r io.Reader, size int64, buffer []byte) error {
	for size > 0 {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		n, err := io.ReadFull(r, buffer[:min(size, int64(len(buffer)))])
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
		if _, err := w.Write(buffer[:n]); err != nil {
			return err
		}
		size -= int64(n)
	}
	return nil
}

func join(folder, name string) string {
	if folder == "" {
		return name
	}
	return folder + "/" + name
}

func failedAt(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%.200q: %w", path, err)
}
