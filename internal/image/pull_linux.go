package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/image/layer"
)

const (
	// A layer may unpack to minLayerAllowance, or to maxExpansion times its download if that is more.
	minLayerAllowance = 1 << 30
	maxExpansion      = 200
	// reservedBytes of the disk are left to sandboxes, or half of what is free if that is less.
	reservedBytes = 1 << 30
)

// A pull brings one image into a store.
type pull struct {
	store    *store
	from     repository
	progress *progress
	// key is the image's. owner is part of each layer's, so that layers are shared only among one owner's images.
	key, owner string
}

// run pulls the image, or waits for whoever is pulling it, and holds it.
func (p *pull) run(ctx context.Context, reference string, at digest.Digest, holder string) (*Image, error) {
	return p.store.obtain(ctx, p.key, holder, p.progress.waiting, func() error {
		err := p.fetch(ctx, reference, at)
		if err == nil {
			p.progress.done()
		}
		return err
	})
}

// A step is one layer of a pull. If the layer is missing, the step has its lock and its download.
type step struct {
	key    string
	blob   oci.Descriptor
	diffID digest.Digest

	unlock     func()
	file       *os.File
	downloaded chan struct{}
}

// fetch downloads a few layers ahead of the one that it unpacks.
func (p *pull) fetch(ctx context.Context, reference string, at digest.Digest) error {
	p.progress.start()
	described, err := describe(ctx, p.from, at)
	if err != nil {
		return err
	}
	r := record{Reference: reference, Settings: described.settings}
	var steps []*step
	parent := p.owner
	for i, blob := range described.blobs {
		parent = keyOf(parent, blob.Digest.String(), described.diffIDs[i].String())
		r.Layers = append(r.Layers, parent)
		steps = append(steps, &step{key: parent, blob: blob, diffID: described.diffIDs[i]})
		p.progress.expect(blob.Size)
	}
	if err := p.store.putRecord(p.key, r); err != nil {
		return err
	}
	defer func() {
		for _, s := range steps {
			s.close()
		}
	}()

	group, ctx := errgroup.WithContext(ctx)
	started := make(chan *step, maxDownloads-2) // one more is being sent, and one unpacked
	group.Go(func() error {
		defer close(started)
		// Every pull locks a layer before those above it, so no two wait for each other.
		for _, s := range steps {
			if err := p.start(ctx, group, s); err != nil {
				return err
			}
			select {
			case started <- s:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
	group.Go(func() error { return p.unpackAll(ctx, started, len(steps)) })
	return group.Wait()
}

// start begins the download of a layer, unless the store has it.
func (p *pull) start(ctx context.Context, group *errgroup.Group, s *step) (err error) {
	if s.unlock, err = p.store.lock(ctx, s.key, p.progress.waiting); err != nil {
		return err
	}
	if _, err := os.Lstat(p.store.path(layersDir, s.key)); err == nil {
		s.close()
		p.progress.expect(-s.blob.Size)
		return nil
	}
	if s.blob.Size > p.store.room() {
		return unix.ENOSPC
	}
	if s.file, err = os.CreateTemp(p.store.path(workDir), s.key+"."); err != nil {
		return err
	}
	// Without a name, the download ends with the process.
	if err := os.Remove(s.file.Name()); err != nil {
		return err
	}
	s.downloaded = make(chan struct{})
	group.Go(func() error {
		err := p.from.blob(ctx, s.blob, io.MultiWriter(s.file, p.progress))
		if err == nil {
			close(s.downloaded)
		}
		return err
	})
	return nil
}

func (s *step) close() {
	if s.file != nil {
		s.file.Close()
	}
	if s.unlock != nil {
		s.unlock()
	}
	s.file, s.unlock = nil, nil
}

func (p *pull) unpackAll(ctx context.Context, steps <-chan *step, count int) error {
	var parents []string
	left := layer.DefaultLimits
	for s := range steps {
		if s.file != nil {
			select {
			case <-s.downloaded:
			case <-ctx.Done():
				return ctx.Err()
			}
			p.progress.unpacking(len(parents)+1, count)
			if err := p.unpack(ctx, s, parents, left); err != nil {
				return err
			}
			s.close()
		}
		usage, err := p.store.usage(s.key)
		if err != nil {
			return err
		}
		left.Bytes -= usage.Bytes
		left.Entries -= usage.Entries
		if left.Bytes <= 0 || left.Entries <= 0 {
			return tooLarge("it unpacks to more than %s", imageLimits())
		}
		parents = append(parents, p.store.path(layersDir, s.key, rootName))
	}
	return nil
}

// unpack publishes a layer. What it leaves after a failure is for sweep.
func (p *pull) unpack(ctx context.Context, s *step, parents []string, left layer.Limits) error {
	work, err := os.MkdirTemp(p.store.path(workDir), s.key+".")
	if err != nil {
		return err
	}
	allowed := min(left.Bytes, max(minLayerAllowance, maxExpansion*s.blob.Size))
	room := p.store.room()
	usage, err := layer.Apply(ctx, p.store.ids, layer.Layer{
		Blob: io.NewSectionReader(s.file, 0, s.blob.Size), Digest: s.blob.Digest, DiffID: s.diffID,
		Parents: parents, Dir: filepath.Join(work, rootName), Scratch: work,
		Limits: layer.Limits{Bytes: min(allowed, room), Entries: left.Entries},
	})
	switch number := len(parents) + 1; {
	case errors.Is(err, layer.ErrTooLarge) && room < allowed:
		return fmt.Errorf("%w: %w", unix.ENOSPC, err)
	case errors.Is(err, layer.ErrTooLarge):
		return tooLarge("layer %d: %.300v. A layer may unpack to %d GiB or %d times its download, and an image to %s",
			number, err, minLayerAllowance>>30, maxExpansion, imageLimits())
	case errors.Is(err, layer.ErrDigest), errors.Is(err, layer.ErrInvalid):
		return invalid("layer %d: %.300v", number, err)
	case err != nil:
		return err
	}
	if err := writeJSON(filepath.Join(work, usageName), usage); err != nil {
		return err
	}
	return os.Rename(work, p.store.path(layersDir, s.key))
}

func imageLimits() string {
	return fmt.Sprintf("%d GiB or %d entries", layer.DefaultLimits.Bytes>>30, layer.DefaultLimits.Entries)
}

// room returns how many bytes a pull may write. It is at least one, since a limit of zero means the default.
func (s *store) room() int64 {
	var disk unix.Statfs_t
	if unix.Statfs(s.dir, &disk) != nil || disk.Blocks == 0 {
		return math.MaxInt64
	}
	free := int64(disk.Bavail) * disk.Bsize
	return max(1, free-min(reservedBytes, free/2))
}
