package image

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The folders of a store. Each entry is named by a key.
const (
	layersDir = "layers" // folders, each with rootName and usageName; one appears whole, by a rename
	imagesDir = "images" // records, last changed when they were last used
	tagsDir   = "tags"   // links to the record that a tag last meant
	holdsDir  = "holds"  // links to the record that a holder holds
	locksDir  = "locks"  // the locks of images and layers that are being pulled
	workDir   = "work"   // unfinished folders, each named by the key of its lock, a dot and a random part

	rootName  = "root"
	usageName = "usage.json"
)

// A store is the cache's folder. An image stays while it is held or locked, and a layer while a record names it.
type store struct {
	dir      string
	ids      layer.IDs
	maxBytes int64
}

// A record describes an image. It is written before its layers are pulled.
type record struct {
	Reference string   `json:"reference"`
	Layers    []string `json:"layers"`
	Settings  settings `json:"settings"`
}

func keyOf(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%x", sum[:20])
}

func (s *store) path(parts ...string) string {
	return filepath.Join(s.dir, filepath.Join(parts...))
}

func (s *store) makeFolders() error {
	for _, name := range []string{layersDir, imagesDir, tagsDir, holdsDir, locksDir, workDir} {
		if err := os.MkdirAll(s.path(name), 0o700); err != nil {
			return err
		}
	}
	return nil
}

func readJSON[T any](path string) (T, error) {
	var value T
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	err = json.Unmarshal(data, &value)
	return value, err
}

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return statedir.Write(path, data)
}

func (s *store) putRecord(key string, r record) error {
	unlock, err := s.lockShared()
	if err != nil {
		return err
	}
	defer unlock()
	return writeJSON(s.path(imagesDir, key), r)
}

// image reads the record at a path. The error is fs.ErrNotExist unless all its layers are there.
func (s *store) image(path string) (*Image, error) {
	r, err := readJSON[record](path)
	if err != nil {
		return nil, err
	}
	found := &Image{Reference: r.Reference, ImageConfig: wire.ImageConfig(r.Settings)}
	for _, key := range r.Layers {
		root := s.path(layersDir, key, rootName)
		if _, err := os.Lstat(root); err != nil {
			return nil, err
		}
		found.Layers = append(found.Layers, root)
	}
	return found, nil
}

// hold keeps an image for a holder. The error is fs.ErrNotExist unless the image is whole.
func (s *store) hold(key, holder string) (*Image, error) {
	unlock, err := s.lockShared()
	if err != nil {
		return nil, err
	}
	defer unlock()
	found, err := s.image(s.path(imagesDir, key))
	if err != nil {
		return nil, err
	}
	touch(s.path(imagesDir, key))
	return found, s.link(s.path(holdsDir, keyOf(holder)), key)
}

// obtain is hold that first has fetch bring what the store lacks, or waits for whoever is doing so.
func (s *store) obtain(ctx context.Context, key, holder string, waiting func(), fetch func() error) (*Image, error) {
	unlock, err := s.lock(ctx, key, waiting)
	if err != nil {
		return nil, err
	}
	got, err := s.hold(key, holder)
	if !errors.Is(err, fs.ErrNotExist) {
		unlock()
		return got, err
	}
	s.sweep()
	if err = fetch(); err == nil {
		got, err = s.hold(key, holder)
	}
	unlock()
	if err == nil || explain(err).Retryable && !errors.Is(err, unix.ENOSPC) {
		s.trim() // after a failure, its whole layers serve the next try
	} else {
		s.discard(key)
	}
	return got, err
}

func (s *store) release(holder string) (released bool, err error) {
	hold := s.path(holdsDir, keyOf(holder))
	touch(hold)
	if err = os.Remove(hold); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// touch marks a record as just used. A failure only changes the order of eviction.
func touch(path string) { _ = os.Chtimes(path, time.Time{}, time.Now()) }

// tag returns the digest that a tag last meant, or "" if that image is not here.
func (s *store) tag(key string) digest.Digest {
	found, err := s.image(s.path(tagsDir, key))
	if err != nil {
		return ""
	}
	_, at, _ := strings.Cut(found.Reference, "@")
	return digest.Digest(at)
}

func (s *store) setTag(key, imageKey string) error {
	unlock, err := s.lockShared()
	if err != nil {
		return err
	}
	defer unlock()
	return s.link(s.path(tagsDir, key), imageKey)
}

// link points a path at a record, in one step. The caller has the shared lock.
func (s *store) link(path, imageKey string) error {
	target := filepath.Join("..", imagesDir, imageKey)
	err := os.Symlink(target, path)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if old, _ := os.Readlink(path); old == target {
		return nil
	}
	// Eviction clears away what a crash leaves among the records.
	fresh := s.path(imagesDir, "."+rand.Text())
	if err := os.Symlink(target, fresh); err != nil {
		return err
	}
	return os.Rename(fresh, path)
}
