package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/internal/image"
	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/scrub"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxDepth is the height at which a stack is cut down, since each layer slows a fork's first look at each file.
const maxDepth = 16

// A lastCapture says how a stack's files looked when they were the same as these layers.
type lastCapture struct {
	Layers []wire.Layer
	Index  changes.Index
}

func lastCaptureOf(volume, stack string) string { return filepath.Join(volume, stack+".captured") }

// before names the record of the capture that a stack's last one built on. The store may refuse a snapshot after its capture.
func before(stack string) string { return stack + "-before" }

// footing names the record of a stack's latest large capture, to which a stack that has grown too tall is cut down.
func footing(stack string) string { return stack + "-footing" }

// isLarge reports whether the top layer has a tenth of the stack's bytes.
func (l lastCapture) isLarge() bool {
	var all int64
	for _, layer := range l.Layers {
		all += layer.Size
	}
	return l.Layers[len(l.Layers)-1].Size >= all/10
}

// keep may fail, since an earlier record is as true as this one, and without any the next capture only stores more.
func (l lastCapture) keep(volume, stack string) {
	path := lastCaptureOf(volume, stack)
	if os.WriteFile(path+".new", wire.Marshal(l), 0o600) != nil || os.Rename(path+".new", path) != nil {
		_ = os.Remove(path + ".new")
	}
}

// alias gives a stack's last record another name too. Like keep, it may fail.
func alias(volume, stack, name string) {
	_ = os.Remove(lastCaptureOf(volume, name))
	_ = os.Link(lastCaptureOf(volume, stack), lastCaptureOf(volume, name))
}

func readLastCapture(volume, stack string) (l lastCapture) {
	data, err := os.ReadFile(lastCaptureOf(volume, stack))
	if err != nil || msgpack.Unmarshal(data, &l) != nil {
		return lastCapture{}
	}
	return l
}

// A capture takes one snapshot of a sandbox.
type capture struct {
	bases *bases
	place host.Place
	store providers.LayerWriter
	// base is nil for a sandbox that has nothing from a snapshot.
	base *providers.Base
}

// A stack is the volume's or the root's part of a capture.
type stack struct {
	name   string
	source layer.Source
	// base has the layers under an overlay's upper folder.
	base []wire.Layer

	// state is what the new layer builds on, and in the end includes it. merged says that it takes the place of base too.
	state   lastCapture
	merged  bool
	spool   *os.File
	changed bool
	// onLast says that state began as the last capture, whose layers are therefore stored.
	onLast bool
}

func (c capture) run(ctx context.Context, ref providers.Ref, whilePaused func(do func() error) error) (providers.Captured, error) {
	o, err := readOrigin(c.place)
	if err != nil {
		return providers.Captured{}, err
	}
	serial, err := c.bases.Serial(c.place)
	if err != nil {
		return providers.Captured{}, err
	}
	if base := ref.Base; base != nil && (base.Serial > serial || !exists(c.place.Volume)) { // no Open has given it these files yet
		return providers.Captured{Tree: base.Tree, Config: base.Config}, c.mustReuse(ctx, slices.Concat(base.Tree.Volume, base.Tree.Root))
	}
	if isLayered(c.place) && o.Lowers == nil {
		if o, err = c.bases.lostOrigin(ctx, c.place, ref); err != nil {
			return providers.Captured{}, err
		}
	}
	if !exists(c.place.Workspace()) {
		return providers.Captured{}, wire.Errorf(wire.CodeNotFound, "the sandbox's files are not on this node")
	}
	img, err := c.image(ctx)
	if err != nil {
		return providers.Captured{}, err
	}
	volume, root := c.stacks(o, img)
	defer func() { volume.spool.Close(); root.spool.Close() }()
	if err := c.take(ctx, whilePaused, volume, root); err != nil {
		return providers.Captured{}, explainCapture(err)
	}
	captured := providers.Captured{Tree: wire.Tree{Volume: volume.state.Layers, Root: root.state.Layers}}
	var beneath []string
	if img != nil {
		captured.Config, beneath = cmp.Or(o.Config, &img.ImageConfig), img.Layers
	}
	tenant := ref.Caller.Tenant
	if ref.Base != nil {
		tenant = ref.Base.Tenant
	}
	if c.bases.canLayer() {
		c.warm(tenant, volume, nil)
	}
	c.warm(tenant, root, beneath)
	return captured, nil
}

// image returns nil for a sandbox with the host's programs.
func (c capture) image(ctx context.Context) (*image.Image, error) {
	kept, err := c.place.Image()
	if err != nil || kept.Reference == "" {
		return nil, err
	}
	return c.bases.storage.hold(ctx, c.place, kept, nil)
}

// stacks leaves the root without a source if it has never been writable.
func (c capture) stacks(o origin, img *image.Image) (volume, root *stack) {
	volume = &stack{name: volumeStack, source: layer.Source{Dir: c.place.Files(), Names: volumeFolders, Skip: scrub.NotInVolume}}
	if isLayered(c.place) {
		volume.base, volume.source.Upper, volume.source.Lowers = o.Tree.Volume, true, o.Lowers
	} else if !exists(c.place.Temp()) { // the first release keeps none in a volume
		volume.source.Names = slices.DeleteFunc(slices.Clone(volumeFolders), func(name string) bool { return name == "tmp" })
	}
	root = &stack{name: rootStack, base: o.Tree.Root}
	if img != nil && !isUnchanged(c.place) {
		root.source = layer.Source{Dir: upperOf(c.place), Upper: true, Lowers: img.Layers, Skip: scrub.NotInRoot}
		if o.RootLowers != nil {
			root.source.Lowers = o.RootLowers
		}
	}
	return volume, root
}

// take holds the jobs only while the changes are copied to files on this disk.
func (c capture) take(ctx context.Context, whilePaused func(do func() error) error, volume, root *stack) error {
	if err := cmp.Or(c.planVolume(ctx, volume), c.planRoot(ctx, root)); err != nil {
		return err
	}
	err := whilePaused(func() error {
		if err := c.pack(ctx, volume); err != nil {
			return err
		}
		return c.pack(ctx, root)
	})
	if err != nil {
		return err
	}
	if err := c.add(ctx, volume); err != nil {
		return err
	}
	return c.add(ctx, root)
}

// planVolume builds on the last capture, or else on the base, or else on nothing.
func (c capture) planVolume(ctx context.Context, s *stack) error {
	last := readLastCapture(c.place.Volume, s.name)
	if ok, err := c.buildOnCapture(ctx, s, last, maxDepth); ok || err != nil {
		return err
	}
	limit := maxDepth
	if len(last.Layers) >= maxDepth { // a tall base would soon bring it here again
		limit /= 2
	}
	ok, err := c.buildOn(ctx, s, lastCapture{Layers: s.base}, limit)
	s.merged = !ok && s.source.Upper
	return err
}

// planRoot builds on the last capture, or else on the base, which it merges if that is too tall.
func (c capture) planRoot(ctx context.Context, s *stack) error {
	image := s.source.Lowers[:max(0, len(s.source.Lowers)-len(s.base))]
	room := min(layer.MaxLayers-len(image), maxRootDepth)
	limit := min(max(maxDepth, len(s.base)+2), room)
	if ok, err := c.buildOnCapture(ctx, s, readLastCapture(c.place.Volume, s.name), limit); ok || err != nil {
		return err
	}
	switch {
	case s.source.Dir == "" || len(s.base) < room:
		s.state = lastCapture{Layers: s.base}
		return c.mustReuse(ctx, s.base)
	case room < 2 || c.base == nil:
		return wire.Errorf(wire.CodeTooLarge, "the sandbox's root lies on %d layers, which leave no room for another", len(s.source.Lowers))
	}
	merged, err := squash{c.bases.storage, c.place, c.base, image}.run(ctx, s.base, c.store)
	s.state = lastCapture{Layers: []wire.Layer{merged}}
	return err
}

// buildOnCapture builds on the last capture, or on the one before if the store never got that, or on the footing if it is too tall.
func (c capture) buildOnCapture(ctx context.Context, s *stack, last lastCapture, limit int) (ok bool, err error) {
	if len(last.Layers) >= limit { // a tall footing would soon bring it here again
		return c.buildOn(ctx, s, readLastCapture(c.place.Volume, footing(s.name)), limit/2)
	}
	s.onLast, err = c.buildOn(ctx, s, last, limit)
	if s.onLast || err != nil {
		return s.onLast, err
	}
	return c.buildOn(ctx, s, readLastCapture(c.place.Volume, before(s.name)), limit)
}

// buildOn reports false unless there are some layers, fewer than the limit, and the store still has them.
func (c capture) buildOn(ctx context.Context, s *stack, last lastCapture, limit int) (bool, error) {
	if len(last.Layers) == 0 || len(last.Layers) >= limit {
		return false, nil
	}
	ok, err := c.store.Reuse(ctx, last.Layers)
	if ok {
		s.state = last
	}
	return ok, err
}

func (c capture) mustReuse(ctx context.Context, layers []wire.Layer) error {
	if len(layers) == 0 {
		return nil
	}
	ok, err := c.store.Reuse(ctx, layers)
	if err == nil && !ok {
		return wire.Errorf(wire.CodeNotFound, "the store has lost a layer of the snapshot that the sandbox was made from")
	}
	return err
}

func (c capture) pack(ctx context.Context, s *stack) (err error) {
	if s.source.Dir == "" {
		return nil
	}
	// Without a name, the file ends with the process.
	if s.spool, err = os.CreateTemp(c.place.Volume, "spool-"); err != nil {
		return err
	}
	if err := os.Remove(s.spool.Name()); err != nil {
		return err
	}
	var packed changes.Packed
	if ids := c.bases.storage.ids(); s.merged {
		packed, err = ids.PackMerged(ctx, s.spool, s.source)
	} else if packed, err = ids.Pack(ctx, s.spool, s.source, s.state.Index); errors.Is(err, changes.ErrIndex) {
		s.state = lastCapture{Layers: s.base}
		if err = c.mustReuse(ctx, s.base); err == nil {
			packed, err = ids.Pack(ctx, s.spool, s.source, nil)
		}
	}
	s.state.Index, s.changed = packed.Index, packed.Entries > 0
	return err
}

func (c capture) add(ctx context.Context, s *stack) error {
	if !s.changed {
		return nil
	}
	tar := readSpool(s.name, s.spool)
	defer tar.Close()
	added, err := c.store.Add(ctx, tar)
	if err != nil {
		return err
	}
	s.state.Layers = append(slices.Clone(s.state.Layers), added)
	if s.onLast {
		alias(c.place.Volume, s.name, before(s.name))
	}
	s.state.keep(c.place.Volume, s.name)
	if s.state.isLarge() {
		alias(c.place.Volume, s.name, footing(s.name))
	}
	return nil
}

// readSpool returns the layer that a spool makes, which is the same each time.
func readSpool(stack string, spool *os.File) io.ReadCloser {
	tar := io.NewSectionReader(spool, 0, math.MaxInt64)
	if stack == rootStack {
		return scrub.WithoutWorkersRoots(tar)
	}
	return io.NopCloser(tar)
}

// warm takes a stack's spool, and unpacks it to the cache in the background, so that the first fork here finds it ready.
func (c capture) warm(tenant string, s *stack, beneath []string) {
	cache, err := c.bases.storage.cache()
	if err != nil || !s.changed {
		return
	}
	spool, layers := s.spool, s.state.Layers
	s.spool = nil
	open := func(_ context.Context, l wire.Layer) (io.ReadCloser, error) {
		if l != layers[len(layers)-1] {
			return nil, errors.New("an earlier layer is not in the cache")
		}
		return lastReading{readSpool(s.name, spool), spool}, nil
	}
	warming.start(c.place, func(ctx context.Context) {
		defer spool.Close()
		holder := holderOf(c.place, capturedHold)
		_, _ = cache.Lowers(ctx, image.Stack{Tenant: tenant, Holder: holder, Layers: layers, Open: open}, beneath) // or else a fork fetches it
		_ = cache.Release(holder)                                                                                  // or else it goes with the sandbox
	})
}

// A lastReading closes its spool too, which frees its pages.
type lastReading struct {
	io.ReadCloser
	spool *os.File
}

func (r lastReading) Close() error { return errors.Join(r.ReadCloser.Close(), r.spool.Close()) }

func explainCapture(err error) error {
	if errors.Is(err, changes.ErrTooLarge) {
		return wire.Errorf(wire.CodeTooLarge, "the sandbox's files are too large for a snapshot: %.400v", err)
	}
	return fmt.Errorf("capture the sandbox's files: %w", err)
}
