package snapshot

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

var encoders = sync.Pool{New: func() any {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true)) // the options are valid
	return encoder
}}

// newSpool returns a file with no name, so that a killed process leaves nothing. Layers wait in those
// for their upload, so a sandbox is paused only for as long as its own disk needs.
func newSpool(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, ".layer-")
	if err != nil {
		return nil, fmt.Errorf("make a file for a layer: %w", err)
	}
	if err := os.Remove(file.Name()); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("make a file for a layer: %w", err)
	}
	return file, nil
}

// compress writes the blob of a plain tar. It stops at the first error of grow, which hears of each write before it is made.
func compress(ctx context.Context, to io.Writer, tar io.Reader, grow func(bytes int64) error) (layer wire.Layer, err error) {
	digest, diffID := sha256.New(), sha256.New()
	encoder := encoders.Get().(*zstd.Encoder) //nolint:forcetypeassert // the pool has nothing else
	defer encoders.Put(encoder)
	encoder.Reset(io.MultiWriter(watch(func(bytes int64) error {
		layer.Size += bytes
		return grow(bytes)
	}), digest, to))
	if _, err := io.Copy(io.MultiWriter(watch(func(int64) error { return ctx.Err() }), diffID, encoder), tar); err != nil {
		return wire.Layer{}, err
	}
	if err := encoder.Close(); err != nil {
		return wire.Layer{}, err
	}
	layer.Digest, layer.DiffID = wire.SHA256(digest.Sum(nil)), wire.SHA256(diffID.Sum(nil))
	return layer, nil
}

// A watch is a writer that only hears how much is written.
type watch func(bytes int64) error

func (w watch) Write(p []byte) (int, error) { return len(p), w(int64(len(p))) }
