package layer

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	mobyarchive "github.com/moby/go-archive"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/overlay"
)

const (
	bufferBytes = 256 << 10
	// maxWindowBytes is the memory that zstd may ask for: what its own program allows by default.
	maxWindowBytes = 128 << 20
)

// hostErrors are no fault of a layer's.
var hostErrors = []error{unix.ENOSPC, unix.EDQUOT, unix.EIO, unix.EROFS, unix.ENOMEM, unix.ENFILE}

// An unpacking is the child's part of Apply.
type unpacking struct {
	Target overlay.Spec
	// Mounted says that the worker has mounted Target, as treeFD.
	Mounted bool
	Ranged  bool
	DiffID  digest.Digest
	Limits  Limits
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
	decompressed, err := decompress(blob)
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

func decompress(blob *bufio.Reader) (io.Reader, error) {
	start, _ := blob.Peek(4) // a shorter blob is read as a tar
	switch {
	case bytes.HasPrefix(start, []byte("\x1f\x8b\x08")):
		return gzip.NewReader(blob)
	// The second form is a frame that zstd skips.
	case string(start) == "\x28\xb5\x2f\xfd", len(start) == 4 && start[0]&0xf0 == 0x50 && string(start[1:]) == "\x2a\x4d\x18":
		return zstd.NewReader(blob, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowBytes), zstd.WithDecoderMaxMemory(maxWindowBytes))
	}
	return blob, nil
}
