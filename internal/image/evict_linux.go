package image

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/image/layer"
)

// trim removes the images that were used longest ago until the rest fit, and whatever a pull left unfinished.
// What it cannot remove, the next one tries again.
func (s *store) trim() {
	_ = s.evict("")
	s.sweep()
}

// discard is trim that also removes an image, unless that is in use.
func (s *store) discard(key string) {
	_ = s.evict(key)
	s.sweep()
}

// An unusedImage is neither held nor being pulled.
type unusedImage struct {
	key      string
	layers   []string
	lastUsed time.Time
}

// evict only renames layers, since no sandbox can start meanwhile. It leaves their removal to sweep.
func (s *store) evict(unwanted string) error {
	unlock, err := s.lockExclusive()
	if err != nil {
		return err
	}
	defer unlock()
	// A pull publishes layers without the lock, but only those that its record names.
	sizes, err := s.layerSizes()
	if err != nil {
		return err
	}
	unused, users, err := s.survey()
	if err != nil {
		return err
	}
	var total int64
	for key := range users {
		total += sizes[key]
	}
	for _, image := range unused {
		if total <= s.maxBytes && image.key != unwanted {
			continue
		}
		if err := os.Remove(s.path(imagesDir, image.key)); err != nil {
			return err
		}
		for _, key := range image.layers {
			if users[key]--; users[key] == 0 {
				total -= sizes[key]
			}
		}
	}
	for key := range sizes {
		if users[key] == 0 {
			err = errors.Join(err, os.Rename(s.path(layersDir, key), s.path(workDir, rand.Text())))
		}
	}
	return errors.Join(err, s.removeDeadTags())
}

func (s *store) layerSizes() (map[string]int64, error) {
	entries, err := os.ReadDir(s.path(layersDir))
	sizes := map[string]int64{}
	for _, entry := range entries {
		usage, _ := s.usage(entry.Name()) // one that cannot be read still goes with its last image
		sizes[entry.Name()] = usage.Bytes
	}
	return sizes, err
}

func (s *store) usage(key string) (layer.Usage, error) {
	return readJSON[layer.Usage](s.path(layersDir, key, usageName))
}

// survey returns the unused images, the oldest first, and how many images of all name each layer.
func (s *store) survey() (unused []unusedImage, users map[string]int, err error) {
	held, err := s.heldImages()
	if err != nil {
		return nil, nil, err
	}
	entries, err := os.ReadDir(s.path(imagesDir))
	if err != nil {
		return nil, nil, err
	}
	users = map[string]int{}
	for _, entry := range entries {
		key, path := entry.Name(), s.path(imagesDir, entry.Name())
		if strings.HasPrefix(key, ".") {
			_ = os.Remove(path) // a crash left it, and it does no harm
			continue
		}
		r, readErr := readJSON[record](path)
		info, err := entry.Info()
		if err := errors.Join(readErr, err); err != nil {
			return nil, nil, err
		}
		for _, layerKey := range r.Layers {
			users[layerKey]++
		}
		if !held[key] && !s.isLocked(key) {
			unused = append(unused, unusedImage{key, r.Layers, info.ModTime()})
		}
	}
	slices.SortFunc(unused, func(a, b unusedImage) int { return a.lastUsed.Compare(b.lastUsed) })
	return unused, users, nil
}

func (s *store) heldImages() (map[string]bool, error) {
	entries, err := os.ReadDir(s.path(holdsDir))
	held := map[string]bool{}
	for _, entry := range entries {
		target, err := os.Readlink(s.path(holdsDir, entry.Name()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		held[filepath.Base(target)] = true
	}
	return held, err
}

func (s *store) isLocked(key string) bool {
	if _, err := os.Lstat(s.path(locksDir, key)); errors.Is(err, fs.ErrNotExist) {
		return false
	}
	unlock, err := s.tryLock(key)
	if err == nil {
		unlock()
	}
	return err != nil
}

func (s *store) removeDeadTags() error {
	entries, err := os.ReadDir(s.path(tagsDir))
	for _, entry := range entries {
		path := s.path(tagsDir, entry.Name())
		if _, statErr := os.Stat(path); errors.Is(statErr, fs.ErrNotExist) {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// sweep removes the unfinished folders that nobody works on. What it cannot remove, the next one tries again.
func (s *store) sweep() {
	entries, _ := os.ReadDir(s.path(workDir))
	for _, entry := range entries {
		key, _, _ := strings.Cut(entry.Name(), ".")
		if unlock, err := s.tryLock(key); err == nil {
			_ = s.ids.Remove(context.Background(), s.path(workDir, entry.Name()))
			unlock()
		}
	}
}
