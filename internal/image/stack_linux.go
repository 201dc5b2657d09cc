package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Stack is a snapshot's layers, bottom first. The cache keeps it as it does an image, and a holder holds one of either.
type Stack struct {
	Tenant, Holder string
	Layers         []wire.Layer
	// Open returns a layer's tar, compressed or not. It is called only for what the cache lacks.
	Open func(context.Context, wire.Layer) (io.ReadCloser, error)

	noFIFOs bool
}

// Lowers returns the folders of an overlay that shows the stack over those of an image, which may be none.
// Its error, like those of Flat and Copy, is ctx's or else a *wire.Error.
func (c *Cache) Lowers(ctx context.Context, s Stack, image []string) ([]string, error) {
	var keys []string
	for _, folder := range image {
		keys = append(keys, filepath.Base(filepath.Dir(folder)))
	}
	keys = append(keys, s.chain(append([]string{"lowers"}, keys...)...)...)
	return c.obtain(ctx, s, keys, func(i int, beneath []string, work string) (layer.Usage, error) {
		if i < len(image) {
			return layer.Usage{}, errors.New("its image has left the cache")
		}
		return c.unpack(ctx, s, s.Layers[i-len(image):][:1], beneath, filepath.Join(work, rootName))
	})
}

// Flat returns one folder with the stack's files, which nothing may change. Its FIFOs are empty files,
// since a read-only mount would let the sandboxes that share it talk through one.
func (c *Cache) Flat(ctx context.Context, s Stack) (string, error) {
	s.noFIFOs = true
	key := keyOf(append(s.chain("flat"), s.Tenant)...)
	folders, err := c.obtain(ctx, s, []string{key}, func(_ int, _ []string, work string) (layer.Usage, error) {
		return c.unpack(ctx, s, s.Layers, nil, filepath.Join(work, rootName))
	})
	if err != nil {
		return "", err
	}
	return folders[0], nil
}

// Copy makes a folder of the caller's own with the stack's files, from blobs that the cache keeps.
// With an image, that is an overlay's upper folder over the image's. What a killed process leaves beside it is for layer.IDs.Remove.
func (c *Cache) Copy(ctx context.Context, s Stack, image []string, folder string) error {
	files, err := c.obtain(ctx, s, s.chain("blobs"), func(i int, _ []string, work string) (layer.Usage, error) {
		return c.download(ctx, s, s.Layers[i], filepath.Join(work, rootName))
	})
	if err != nil {
		return err
	}
	paths := map[wire.Layer]string{}
	for i, file := range files {
		paths[s.Layers[i]] = file
	}
	s.Open = func(_ context.Context, l wire.Layer) (io.ReadCloser, error) { return os.Open(paths[l]) }
	_, err = c.unpack(ctx, s, s.Layers, image, folder)
	return explainStack(ctx, err)
}

// chain returns a key for each layer, which also stands for the tenant and for all that lies beneath.
func (s Stack) chain(beneath ...string) (keys []string) {
	parent := keyOf(append([]string{"snapshot", s.Tenant}, beneath...)...)
	for _, l := range s.Layers {
		parent = keyOf(parent, l.Digest.String(), l.DiffID.String())
		keys = append(keys, parent)
	}
	return keys
}

// An entryMaker puts the entry for the i-th key in a work folder, under rootName. beneath has the paths of those before it.
type entryMaker func(i int, beneath []string, work string) (layer.Usage, error)

// obtain holds the entries with these keys, and returns their paths. Of many callers, one makes those that are missing.
func (c *Cache) obtain(ctx context.Context, s Stack, keys []string, build entryMaker) ([]string, error) {
	key := keyOf(keys...)
	got, err := c.store.hold(key, s.Holder)
	if errors.Is(err, fs.ErrNotExist) {
		got, err = c.store.obtain(ctx, key, s.Holder, func() {}, func() error { return explainStack(ctx, c.makeEntries(ctx, key, keys, build)) })
	}
	if err != nil {
		return nil, explainStack(ctx, err)
	}
	return got.Layers, nil
}

func (c *Cache) makeEntries(ctx context.Context, key string, keys []string, build entryMaker) error {
	if err := c.store.putRecord(key, record{Layers: keys}); err != nil {
		return err
	}
	var beneath []string
	for i, key := range keys {
		if err := c.store.publish(ctx, key, func(work string) (layer.Usage, error) { return build(i, beneath, work) }); err != nil {
			return err
		}
		beneath = append(beneath, c.store.path(layersDir, key, rootName))
	}
	return nil
}

// publish has build make a layer, unless the store has it. What it leaves after a failure is for sweep.
func (s *store) publish(ctx context.Context, key string, build func(work string) (layer.Usage, error)) error {
	unlock, err := s.lock(ctx, key, func() {})
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := os.Lstat(s.path(layersDir, key)); err == nil {
		return nil
	}
	work, err := os.MkdirTemp(s.path(workDir), key+".")
	if err != nil {
		return err
	}
	usage, err := build(work)
	if err != nil {
		return err
	}
	if err := writeJSON(filepath.Join(work, usageName), usage); err != nil {
		return err
	}
	return os.Rename(work, s.path(layersDir, key))
}

// unpack makes one folder of some layers.
func (c *Cache) unpack(ctx context.Context, s Stack, layers []wire.Layer, parents []string, folder string) (layer.Usage, error) {
	var all []layer.Layer
	room := c.store.room()
	for _, l := range layers {
		blob := &lazyReader{open: func() (io.ReadCloser, error) { return s.Open(ctx, l) }}
		defer blob.close()
		all = append(all, layer.Layer{
			Blob: blob, DiffID: digest.Digest(l.DiffID.String()), FromSnapshot: true, NoFIFOs: s.noFIFOs,
			Parents: parents, Dir: folder, Scratch: filepath.Dir(folder), Limits: layer.Limits{Bytes: min(room, layer.DefaultLimits.Bytes)},
		})
	}
	usage, err := layer.Apply(ctx, c.store.ids, all[0], all[1:]...)
	if errors.Is(err, layer.ErrTooLarge) && room < layer.DefaultLimits.Bytes {
		err = unix.ENOSPC
	}
	return usage, err
}

// download checks the blob itself, since a damaged one would stay in the cache.
func (c *Cache) download(ctx context.Context, s Stack, l wire.Layer, path string) (layer.Usage, error) {
	if l.Size > c.store.room() {
		return layer.Usage{}, unix.ENOSPC
	}
	blob, err := s.Open(ctx, l)
	if err != nil {
		return layer.Usage{}, err
	}
	defer blob.Close()
	file, err := os.Create(path)
	if err != nil {
		return layer.Usage{}, err
	}
	defer file.Close()
	verifier := digest.Digest(l.Digest.String()).Verifier()
	size, err := io.Copy(io.MultiWriter(file, verifier), io.LimitReader(blob, l.Size+1))
	if err == nil && !verifier.Verified() {
		err = fmt.Errorf("%w %s", layer.ErrDigest, l.Digest)
	}
	return layer.Usage{Bytes: size, Entries: 1}, errors.Join(err, file.Sync())
}

// A lazyReader opens its source at the first Read, so that no download waits while another is unpacked.
// It closes it at its end, so that the sync which follows does not write a temporary file to disk.
type lazyReader struct {
	open   func() (io.ReadCloser, error)
	source io.ReadCloser
}

func (r *lazyReader) Read(p []byte) (int, error) {
	if r.source == nil {
		source, err := r.open()
		if err != nil {
			return 0, err
		}
		r.source = source
	}
	n, err := r.source.Read(p)
	if errors.Is(err, io.EOF) {
		r.close()
		r.source = io.NopCloser(io.MultiReader())
	}
	return n, err
}

func (r *lazyReader) close() {
	if r.source != nil {
		_ = r.source.Close()
	}
}

// explainStack gives a failure its code, unless the store of snapshots has.
func explainStack(ctx context.Context, err error) error {
	known, hasCode := errors.AsType[*wire.Error](err)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case hasCode:
		return known
	case errors.Is(err, layer.ErrTooLarge):
		return tooLarge("the snapshot cannot be unpacked: %.300v", err)
	case errors.Is(err, layer.ErrDigest), errors.Is(err, layer.ErrInvalid):
		return invalid("the snapshot is damaged: %.300v", err)
	}
	return wire.Errorf(wire.CodeProviderUnavailable, "the snapshot cannot be unpacked: %s", explain(err).Message)
}
