package layer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	mobyarchive "github.com/moby/go-archive"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/internal/common/overlay"
)

const bufferBytes = 256 << 10

// hostErrors are no fault of a layer's.
var hostErrors = []error{unix.ENOSPC, unix.EDQUOT, unix.EIO, unix.EROFS, unix.ENOMEM, unix.ENFILE}

// An unpacking is the child's part of Apply.
type unpacking struct {
	Target overlay.Spec
	// Mounted says that the worker has mounted Target, as treeFD.
	Mounted      bool
	Ranged       bool
	FromSnapshot bool
	DiffID       digest.Digest
	Limits       Limits
}

func (u unpacking) run(blob *bufio.Reader) error {
	if err := u.confine(); err != nil {
		return fmt.Errorf("confine the process that unpacks a layer: %w", err)
	}
	err := u.extract(blob)
	if err == nil || slices.ContainsFunc(slices.Concat(kinds, hostErrors), func(known error) bool { return errors.Is(err, known) }) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrInvalid, err)
}

// extract shows the library only a tar that filter has written.
func (u unpacking) extract(blob *bufio.Reader) error {
	if u.FromSnapshot {
		tree := changes.Tree{Folders: []changes.Folder{{Path: targetDir}}, Owners: changes.Owners{AgentOnly: !u.Ranged}, Limits: changes.Limits(u.Limits)}
		return changes.UnpackBlob(context.Background(), blob, u.DiffID, tree)
	}
	filtered, w := io.Pipe()
	go func() { w.CloseWithError(u.decode(w, blob)) }()
	defer func() { _ = filtered.Close() }()
	entries := bufio.NewReaderSize(filtered, bufferBytes)
	if _, err := mobyarchive.UnpackLayer(targetDir, entries, &mobyarchive.TarOptions{NoLchown: !u.Ranged}); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, entries) // the verdict on the digest comes last
	return err
}

// decode decompresses, filters and checks the blob.
func (u unpacking) decode(w io.Writer, blob *bufio.Reader) error {
	decompressed, err := changes.Decompress(blob)
	if err != nil {
		return err
	}
	verifier := u.DiffID.Verifier()
	plain := &limitedReader{source: io.TeeReader(decompressed, verifier), limits: u.Limits}
	buffered := bufio.NewWriterSize(w, bufferBytes)
	if err := u.filter(buffered, plain); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, plain); err != nil {
		return err
	}
	if !verifier.Verified() {
		return fmt.Errorf("%w %s, once decompressed", ErrDigest, u.DiffID)
	}
	return buffered.Flush()
}
