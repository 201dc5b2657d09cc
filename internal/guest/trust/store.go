package trust

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// MaxStoreBytes is many times a real bundle or key store. A larger one is left as it is.
const MaxStoreBytes = 4 << 20

// A Kind is the format of a Store.
type Kind string

// The kinds of Store.
const (
	// Bundle is a file of PEM.
	Bundle Kind = "bundle"
	// KeyStore is a Java runtime's cacerts.
	KeyStore Kind = "keystore"
	// Anchors is a folder with a file for each root. p11-kit reads it, and so does what makes the other two anew.
	Anchors Kind = "anchors"
)

// A Store is somewhere that programs look for the roots that they trust.
type Store struct {
	Kind Kind
	Path string
}

// With returns the content of a Bundle or a KeyStore that has its own roots, these, and no other Root.
func (k Kind) With(content []byte, roots []Root) ([]byte, error) {
	if k == KeyStore {
		return keyStoreWith(content, roots)
	}
	return bundleWith(content, roots)
}

// Size returns that of a store's file. It refuses one that some user could not read, which is no store.
func Size(file *os.File) (int64, error) {
	info, err := file.Stat()
	switch {
	case err != nil:
		return 0, err
	case !info.Mode().IsRegular() || info.Mode()&0o004 == 0:
		return 0, errors.New("it is not a file that every user can read")
	case info.Size() > MaxStoreBytes:
		return 0, fmt.Errorf("it is over the limit of %d bytes", MaxStoreBytes)
	}
	return info.Size(), nil
}

func read(file *os.File) ([]byte, error) {
	size, err := Size(file)
	if err != nil {
		return nil, err
	}
	content := make([]byte, size)
	_, err = io.ReadFull(file, content)
	return content, err
}

// holds reports whether a store's file has this content. It reads a piece at a time, since new memory is what makes a start slow.
func holds(file *os.File, content []byte) bool {
	if size, err := Size(file); err != nil || size != int64(len(content)) {
		return false
	}
	buffer := make([]byte, 16<<10)
	for want := range slices.Chunk(content, len(buffer)) {
		got := buffer[:len(want)]
		if _, err := io.ReadFull(file, got); err != nil || !bytes.Equal(got, want) {
			return false
		}
	}
	return true
}

// Update gives a Bundle or a KeyStore these roots. It writes in place, so that the file keeps its owner, and a mount of it
// shows the change. open opens the file with the given flags. It is asked to write only if there is something to change.
func (k Kind) Update(open func(flags int) (*os.File, error), roots []Root) error {
	file, err := open(os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	old, err := read(file)
	if err != nil {
		return err
	}
	content, err := k.With(old, roots)
	if err != nil || bytes.Equal(content, old) {
		return err
	}
	writable, err := open(os.O_RDWR)
	if err != nil {
		return err
	}
	defer writable.Close()
	// A job may have put another file there meanwhile. An overlay's copy of the same one can have a new inode, so the content decides.
	if !holds(writable, old) {
		return errors.New("it has changed meanwhile")
	}
	// What needs new room goes first, so that a full disk leaves the store whole.
	kept := min(len(old), len(content))
	if _, err := writable.WriteAt(content[kept:], int64(kept)); err != nil {
		return errors.Join(err, writable.Truncate(int64(len(old))))
	}
	if _, err := writable.WriteAt(content[:kept], 0); err != nil {
		return err
	}
	return writable.Truncate(int64(len(content)))
}
