package archive

import (
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Compare returns the names of the entries that dir holds already, with their kind, time and content: a folder
// counts if all in it does. acceptable judges a file's mode and owner. What cannot be read is not held.
//
// It goes by the names that folders list, so it follows no symlink, and takes no other spelling of a name for it.
func (x Index) Compare(dir *os.Root, acceptable func(Entry, fs.FileInfo) bool) (held map[string]bool) {
	entries, folders := make(map[string]*Entry, len(x)), map[string]bool{}
	for i, e := range x {
		entries[e.Name] = &x[i]
		markParents(folders, e.Name)
	}
	held, hasher := make(map[string]bool, len(x)), NewHasher()
	_ = Walk(dir, func(parent *os.Root, name string, info fs.FileInfo) error {
		e := entries[name]
		if e != nil && e.Mode.Type() == info.Mode().Type() && e.Modified == info.ModTime().UnixNano() &&
			(!e.Mode.IsRegular() || acceptable(*e, info)) && hasher.Matches(parent, *e, info) {
			held[name] = true
		}
		if !folders[name] {
			return fs.SkipDir
		}
		return nil
	})
	for _, e := range slices.Backward(x) {
		if !held[e.Name] {
			delete(held, path.Dir(e.Name))
		}
	}
	return held
}

// markParents adds the folders above a clean, relative path to a set.
func markParents(folders map[string]bool, name string) {
	for name = path.Dir(name); name != "." && !folders[name]; name = path.Dir(name) {
		folders[name] = true
	}
}

// A Hasher checks one entry after another, with the same memory.
type Hasher struct {
	hash   hash.Hash
	buffer []byte
}

// NewHasher returns a Hasher.
func NewHasher() *Hasher { return &Hasher{wire.NewContentHash(), make([]byte, 256<<10)} }

// Matches reports whether what info describes, in parent, has the kind and the content of e.
func (h *Hasher) Matches(parent *os.Root, e Entry, info fs.FileInfo) bool {
	h.hash.Reset()
	switch {
	case e.Mode.Type() != info.Mode().Type():
		return false
	case info.IsDir():
		return true
	case isSymlink(info):
		target, _ := parent.Readlink(info.Name()) // no symlink has an empty one
		_, _ = io.WriteString(h.hash, target)
	case !info.Mode().IsRegular(), e.Size != info.Size(), h.read(parent, info) != nil:
		return false
	}
	var sum wire.Digest
	h.hash.Sum(sum[:0])
	return sum == e.Hash
}

func (h *Hasher) read(parent *os.Root, info fs.FileInfo) error {
	f, err := parent.OpenFile(info.Name(), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.CopyBuffer(h.hash, io.LimitReader(f, info.Size()), h.buffer)
	return err
}

// A Fate is what a transfer that deletes does with something in its destination.
type Fate int

// The fates.
const (
	// Untouched stays, with all that it holds.
	Untouched Fate = iota
	// Stays, but what it holds is judged in turn.
	Stays
	// Goes, unless it is a folder in which something stays.
	Goes
)

// Surplus returns what is to be removed from dir. No name lies in another, or behind a symlink.
func Surplus(dir *os.Root, judge func(parent *os.Root, name string, info fs.FileInfo) Fate) ([]string, error) {
	var going []string
	needed := map[string]bool{}
	err := Walk(dir, func(parent *os.Root, name string, info fs.FileInfo) error {
		switch judge(parent, name, info) {
		case Goes:
			going = append(going, name)
		case Stays:
			markParents(needed, name)
		case Untouched:
			markParents(needed, name)
			return fs.SkipDir
		}
		return nil
	})
	gone := map[string]bool{}
	return slices.DeleteFunc(going, func(name string) bool {
		gone[name] = !needed[name]
		return needed[name] || gone[path.Dir(name)]
	}), err
}
