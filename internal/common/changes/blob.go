package changes

import (
	"bufio"
	"bytes"
	"context"
	_ "crypto/sha256" // digests need their algorithms linked
	_ "crypto/sha512"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"

	"github.com/sandyard-project/sandyard/internal/common/archive"
)

const (
	// maxWindowBytes is the memory that zstd may ask for: what its own program allows by default.
	maxWindowBytes = 128 << 20
	// headerBytes is what a tar may spend on an entry beyond its content, on average.
	headerBytes = 2 << 10
)

// UnpackBlob is Unpack for what OpenBlob takes. It reads the blob to its end.
func UnpackBlob(ctx context.Context, blob io.Reader, diffID digest.Digest, tree Tree) error {
	plain, err := OpenBlob(blob, diffID, tree.Limits)
	if err != nil {
		return err
	}
	if err := Unpack(ctx, plain, tree); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, plain) // the verdict on the digest comes last
	return err
}

// OpenBlob returns the tar in a blob that is plain, or in gzip or zstd. A Read fails past
// the limits, and in place of io.EOF if the tar does not match diffID.
func OpenBlob(blob io.Reader, diffID digest.Digest, limits Limits) (io.Reader, error) {
	if err := diffID.Validate(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	b := &blobReader{source: source{archive.Source{From: blob}}, diffID: diffID, verifier: diffID.Verifier(), limits: limits.OrDefault()}
	plain, err := Decompress(&b.source)
	if err != nil {
		return nil, b.source.blame(err)
	}
	b.plain = plain
	return b, nil
}

// Decompress undoes gzip or zstd, and passes anything else through.
func Decompress(r io.Reader) (io.Reader, error) {
	blob := bufio.NewReaderSize(r, bufferBytes)
	start, err := blob.Peek(4)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.HasPrefix(start, []byte("\x1f\x8b\x08")):
		return gzip.NewReader(blob)
	// The second form is a frame that zstd skips.
	case string(start) == "\x28\xb5\x2f\xfd", len(start) == 4 && start[0]&0xf0 == 0x50 && string(start[1:]) == "\x2a\x4d\x18":
		return zstd.NewReader(blob, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowBytes), zstd.WithDecoderMaxMemory(maxWindowBytes))
	}
	return blob, nil
}

type blobReader struct {
	source   source
	plain    io.Reader
	diffID   digest.Digest
	verifier digest.Verifier
	limits   Limits
	read     int64
}

func (b *blobReader) Read(p []byte) (int, error) {
	n, err := b.plain.Read(p)
	_, _ = b.verifier.Write(p[:n])
	b.read += int64(n)
	if err := b.limits.Check(b.read-b.limits.Entries*headerBytes, 0); err != nil {
		return 0, err
	}
	switch {
	case err == nil:
		return n, nil
	case !errors.Is(err, io.EOF):
		return 0, b.source.blame(err)
	case !b.verifier.Verified():
		return 0, fmt.Errorf("%w %s, once decompressed", ErrDigest, b.diffID)
	}
	return n, io.EOF
}

// A source tells its reader's failure from a malformed layer.
type source struct{ archive.Source }

// blame explains an error of whatever parses the source.
func (s *source) blame(err error) error {
	if s.Err != nil {
		return s.Err
	}
	return fmt.Errorf("%w: %w", ErrInvalid, err)
}
