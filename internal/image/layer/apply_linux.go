package layer

import (
	"cmp"
	"context"
	_ "crypto/sha256" // digests need their algorithms linked
	_ "crypto/sha512"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/changes"
)

// MaxLayers is the height of the tallest stack of layers.
const MaxLayers = 128

// The ways in which a layer itself can be at fault.
var (
	ErrDigest   = changes.ErrDigest
	ErrTooLarge = changes.ErrTooLarge
	ErrInvalid  = changes.ErrInvalid
)

// A Layer is an archive of changes, and where to unpack it. Its paths are absolute.
type Layer struct {
	// Blob is a tar, plain or in gzip or zstd. A Read that blocks must end with Apply's context.
	Blob io.Reader
	// Digest is that of Blob, and DiffID that of the plain tar.
	Digest, DiffID digest.Digest
	// FromSnapshot says that it is to come back exactly as it was, and has no Digest, since its store checks that.
	FromSnapshot bool
	// NoFIFOs makes an empty file of each FIFO.
	NoFIFOs bool
	// Parents are the Dirs of the layers beneath, bottom first. The result is valid only on top of these.
	Parents []string
	// Dir must not exist. It will hold set-user-ID files, so a folder above it must be closed to other users.
	Dir string
	// Scratch is a folder on Dir's file system. What a killed process leaves in it is for IDs.Remove.
	Scratch string
	Limits  Limits
}

// Limits bound a layer both as a plain tar and on disk. A zero field is that of DefaultLimits.
type Limits = changes.Limits

// DefaultLimits hold where a Layer has none.
var DefaultLimits = changes.DefaultLimits

// Usage is what a layer takes up on disk.
type Usage struct{ Bytes, Entries int64 }

// Apply unpacks a layer in a confined child. Dir appears whole, checked and
// synced to disk, or not at all. An error of Blob's is returned wrapped.
//
// Any layers above are unpacked into the same Dir, in order. Only their blobs and digests count.
func Apply(ctx context.Context, ids IDs, l Layer, above ...Layer) (_ Usage, err error) {
	l.Limits = l.Limits.OrDefault()
	if len(l.Parents) >= MaxLayers {
		return Usage{}, fmt.Errorf("%w: an image may have %d layers", ErrTooLarge, MaxLayers)
	}
	scratch, err := os.MkdirTemp(l.Scratch, "layer-")
	if err != nil {
		return Usage{}, err
	}
	defer func() {
		if left := ids.Remove(context.WithoutCancel(ctx), scratch); err != nil {
			err = errors.Join(err, left)
		}
	}()
	upper := filepath.Join(scratch, "upper")
	if err := errors.Join(os.Mkdir(upper, 0o700), os.Chmod(upper, 0o755)); err != nil {
		return Usage{}, err
	}
	for _, next := range append([]Layer{l}, above...) {
		work, err := os.MkdirTemp(scratch, "work-") // a volatile overlay spoils its own for the next
		if err != nil {
			return Usage{}, err
		}
		l.Blob, l.Digest, l.DiffID = next.Blob, next.Digest, next.DiffID
		if err := l.unpack(ctx, ids, upper, work); err != nil {
			return Usage{}, err
		}
	}
	usage, err := ids.measure(ctx, upper)
	if err := cmp.Or(err, l.Limits.Check(usage.Bytes, usage.Entries)); err != nil {
		return Usage{}, err
	}
	if err := syncFileSystem(scratch); err != nil {
		return Usage{}, err
	}
	return usage, os.Rename(upper, l.Dir)
}

// unpack feeds the blob to a child, and checks its digest.
func (l Layer) unpack(ctx context.Context, ids IDs, upper, work string) error {
	err := l.DiffID.Validate()
	if !l.FromSnapshot {
		err = cmp.Or(l.Digest.Validate(), err)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	// The top stays 1000's, since a rootless worker could not rename another user's folder.
	u := unpacking{Target: ids.overlayOwnedBy(agentID, l.Parents, upper, work), Ranged: ids.Ranged(), FromSnapshot: l.FromSnapshot, DiffID: l.DiffID, Limits: l.Limits}
	u.Target.Volatile, u.NoFIFOs = true, l.NoFIFOs
	blob, verified := &limitedReader{source: l.Blob, limits: l.Limits}, func() bool { return true }
	if !l.FromSnapshot {
		verifier := l.Digest.Verifier()
		blob.source, verified = io.TeeReader(l.Blob, verifier), verifier.Verified
	}
	t := task{Do: doUnpack, feed: func(stdin io.Writer) { _, _ = io.Copy(stdin, blob) }}
	if ids.privileged {
		fd, err := u.mount()
		if err != nil {
			return err
		}
		t.tree, u.Mounted = os.NewFile(uintptr(fd), upper), true
		defer t.tree.Close()
	}
	t.Unpack = u

	ctx, stop := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		stop(l.watch(ctx, ids, upper, work))
	}()
	_, err = ids.run(ctx, t)
	stop(nil)
	<-watched

	if errors.Is(err, ErrInvalid) {
		_, _ = io.Copy(io.Discard, blob) // to tell a damaged blob from a bad layer
	}
	switch {
	case blob.err != nil && !errors.Is(blob.err, io.EOF):
		return fmt.Errorf("read the layer: %w", blob.err)
	case blob.err != nil && !verified():
		return fmt.Errorf("%w %s", ErrDigest, l.Digest)
	case blob.err == nil && err == nil:
		return fmt.Errorf("%w: something follows its end", ErrInvalid)
	}
	return err
}

// watch returns once the folders pass the limits, or ctx ends. A small archive can take much
// disk: a name implies its folders, and a hard link to a lower layer's file copies that file.
func (l Layer) watch(ctx context.Context, ids IDs, folders ...string) error {
	const shortestPause = 500 * time.Millisecond
	for pause := shortestPause; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
		began := time.Now()
		usage, _ := ids.measure(ctx, folders...) // the last measurement, in Apply, must succeed
		if err := l.Limits.Check(usage.Bytes, usage.Entries); err != nil {
			return err
		}
		pause = max(shortestPause, 10*time.Since(began))
	}
}

func syncFileSystem(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}

// A limitedReader fails past the limit on bytes, and keeps its first error.
type limitedReader struct {
	source io.Reader
	limits Limits
	read   int64
	err    error
}

func (r *limitedReader) Read(p []byte) (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.source.Read(p)
	r.read += int64(n)
	r.err = cmp.Or(r.limits.Check(r.read, 0), err)
	return n, r.err
}
