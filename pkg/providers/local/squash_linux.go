package local

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"

	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxRootDepth is the height at which the layers under a root are merged. It is above maxDepth, since that stores all of them again.
var maxRootDepth = 32

// A squash merges the layers that a sandbox's root has from a snapshot. It reads nothing that a job can write, and so needs no pause.
type squash struct {
	storage storage
	place   host.Place
	base    *providers.Base
	// image has the folders beneath the layers.
	image []string
}

// run stores one layer that does to the image what these do.
func (s squash) run(ctx context.Context, layers []wire.Layer, store providers.LayerWriter) (wire.Layer, error) {
	cache, err := s.storage.cache()
	if err != nil {
		return wire.Layer{}, err
	}
	ids, staging, holder := s.storage.ids(), stagingOf(s.place), holderOf(s.place, blobsHold)
	if err := errors.Join(ids.Remove(ctx, staging), os.Mkdir(staging, 0o700)); err != nil {
		return wire.Layer{}, err
	}
	defer func() { _, _ = ids.Remove(context.WithoutCancel(ctx), staging), cache.Release(holder) }() // or else they go with the sandbox
	upper := filepath.Join(staging, "upper")
	if err := cache.Copy(ctx, stackOf(s.base, holder, layers), s.image, upper); err != nil {
		return wire.Layer{}, err
	}
	spool, err := os.Create(filepath.Join(staging, "spool"))
	if err != nil {
		return wire.Layer{}, err
	}
	defer spool.Close()
	if _, err := ids.Pack(ctx, spool, layer.Source{Dir: upper, Upper: true, Lowers: s.image}, nil); err != nil {
		return wire.Layer{}, err
	}
	var first bytes.Buffer
	if len(s.image) == 0 { // the layers are a whole image, which hides any that a profile puts beneath it
		if err := tar.NewWriter(&first).WriteHeader(changes.Entry{Kind: changes.Opaque, Path: "."}.Header()); err != nil {
			return wire.Layer{}, err
		}
	}
	return store.Add(ctx, io.MultiReader(&first, io.NewSectionReader(spool, 0, math.MaxInt64)))
}
