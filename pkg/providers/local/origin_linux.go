package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// In a volume's folder.
const (
	originFile = "origin"
	// serialLink has the volume's serial as its target. Unlike a file's content, that needs no sync to outlast a crash along with its name.
	serialLink = "serial"
	// layeredWork exists if the volume is an overlay's upper folder, and is then that overlay's work folder.
	layeredWork = "files.work"
)

// volumeFolders are at the top of a volume's layers.
var volumeFolders = []string{"workspace", "home", "tmp"}

// An origin is what a volume has from snapshots. That of any other volume is zero.
type origin struct {
	Tree   wire.Tree
	Config *wire.ImageConfig

	// These are in the cache. Lowers lie under a layered volume, and RootLowers, which start with the image's, under the root.
	Lowers, RootLowers []string
	Mounts             []confine.Mount
}

// readOrigin takes an empty file for none: a layered volume's is not synced, since its base says the same.
func readOrigin(place host.Place) (o origin, err error) {
	data, err := os.ReadFile(filepath.Join(place.Volume, originFile))
	if err == nil && len(data) > 0 {
		err = msgpack.Unmarshal(data, &o)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return o, fmt.Errorf("read which snapshot the volume came from: %w", err)
	}
	return o, nil
}

func isLayered(place host.Place) bool { return exists(filepath.Join(place.Volume, layeredWork)) }

// stagingOf returns where a volume's replacement is put together, and where the old one then waits for its removal.
func stagingOf(place host.Place) string { return place.Volume + ".new" }

// The names of a sandbox's two stacks of layers, and of its brief holds: on the blobs that it is copied from, and on what it has just captured.
const (
	volumeStack  = "volume"
	rootStack    = "root"
	blobsHold    = "blobs"
	capturedHold = "captured"
)

// holderOf names one of a sandbox's holds in the cache.
func holderOf(place host.Place, part any) string { return fmt.Sprint(place.Scope, "/", part) }

// holdersOf names them all. That of the image has only the scope, and each mount has its number.
func holdersOf(place host.Place) []string {
	holders := []string{place.Scope.String()}
	for _, part := range []string{volumeStack, rootStack, blobsHold, capturedHold} {
		holders = append(holders, holderOf(place, part))
	}
	for i := range wire.MaxMounts {
		holders = append(holders, holderOf(place, i))
	}
	return holders
}
