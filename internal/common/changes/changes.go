// Package changes writes what has changed in some folders as a layer, which is an OCI tar, and
// unpacks such layers. It works on Linux.
//
// Nothing else may write to the folders meanwhile. If something does, the result may be wrong,
// but no symlink is followed out of them. What its owner has closed with chmod is opened for
// as long as it takes.
package changes

import (
	"cmp"
	"errors"
	"fmt"
)

// The ways in which a layer, or a tree to be packed, can be at fault.
var (
	ErrDigest   = errors.New("the layer does not match its digest")
	ErrTooLarge = errors.New("the layer is too large")
	ErrInvalid  = errors.New("the layer is not valid")
)

var (
	// ErrIndex means that an index is damaged, or of another version. Pack has written nothing.
	ErrIndex = errors.New("the index cannot be read")
	// ErrNeedsMerged means that an upper folder holds a renamed folder, and has no Merged. Pack has written nothing.
	ErrNeedsMerged = errors.New("a renamed folder can only be read through its overlay")
)

// A Tree says where the files of a stack of layers are on disk.
type Tree struct {
	Folders []Folder
	Owners  Owners
	Limits  Limits
	// Skip has paths in the layer, such as "etc/hosts", that Pack leaves out with all beneath them.
	Skip []string
	// NoSetID has Unpack clear the set-user-ID and set-group-ID bits.
	NoSetID bool
	// NoFIFOs has Unpack make an empty file of each FIFO.
	NoFIFOs bool
}

// A Folder is one name at the top of a layer.
type Folder struct {
	// Name has no slash. If it is empty, the folder is the layer's top itself, and must be the only one.
	Name string
	// Path must exist. Symlinks in it are followed.
	Path string
	// Upper is set if Path is an overlay's upper folder, or lies in one with no opaque or renamed
	// folder above it. Pack then writes a layer that belongs on top of the overlay's lower ones.
	Upper Dialect
	// Merged is the same folder as the overlay shows it. It is only read beneath a renamed folder.
	Merged string
}

// A Dialect is the prefix of the attributes in which an overlay keeps its marks.
type Dialect string

// An overlay that is mounted with userxattr speaks UserMarks, and renames no lower folder.
const (
	TrustedMarks Dialect = "trusted.overlay."
	UserMarks    Dialect = "user.overlay."
)

// Limits bound one layer. A zero field is that of DefaultLimits.
type Limits struct {
	// Bytes counts the content of files, holes included.
	Bytes int64
	// Entries also bounds the whole tree that Pack walks.
	Entries int64
}

// DefaultLimits hold where a Tree has none.
var DefaultLimits = Limits{Bytes: 32 << 30, Entries: 2_000_000}

const (
	// maxPathBytes is well over PATH_MAX, which a job can pass by changing its folder on the way.
	maxPathBytes = 16 << 10
	// maxNamesBytes bounds all of a layer's paths together, which Unpack holds in memory.
	maxNamesBytes = 256 << 20
	// maxHoleBytes bounds the holes in a layer's sparse files. Pack writes them as zeros, while jobs wait.
	maxHoleBytes = 4 << 30
	bufferBytes  = 256 << 10
)

// OrDefault fills in the zero fields.
func (l Limits) OrDefault() Limits {
	return Limits{Bytes: cmp.Or(l.Bytes, DefaultLimits.Bytes), Entries: cmp.Or(l.Entries, DefaultLimits.Entries)}
}

// Check returns ErrTooLarge if so many bytes or entries pass the limits.
func (l Limits) Check(bytes, entries int64) error {
	switch l = l.OrDefault(); {
	case bytes > l.Bytes:
		return fmt.Errorf("%w: it unpacks to more than %d bytes", ErrTooLarge, l.Bytes)
	case entries > l.Entries:
		return fmt.Errorf("%w: it has more than %d entries", ErrTooLarge, l.Entries)
	}
	return nil
}

// A budget adds up a layer's entries. Pack and Unpack count alike, so what one writes the other takes.
type budget struct {
	limits                Limits
	bytes, entries, names int64
}

func (b *budget) add(name string, size int64) error {
	b.entries++
	b.bytes += min(size, b.limits.OrDefault().Bytes+1)
	b.names += int64(len(name))
	if b.names > maxNamesBytes {
		return fmt.Errorf("%w: its names take more than %d bytes", ErrTooLarge, maxNamesBytes)
	}
	return b.limits.Check(b.bytes, b.entries)
}

// Packed describes a layer that Pack has written.
type Packed struct {
	// Index describes the files once this layer lies on those before it.
	Index Index
	// Entries is zero if nothing has changed. The tar is then empty, and need not be kept.
	Entries int64
}
