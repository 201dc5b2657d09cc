package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// cleanUpTimeout bounds the removal of what a failure left. The collector gets whatever stays.
const cleanUpTimeout = 2 * time.Second

// A location says where the blob with some digest is.
type location struct {
	// Store is Options.Store, and Key the blob's in there.
	Store string `msgpack:"store"`
	Key   string `msgpack:"key"`
	Size  int64  `msgpack:"size"`
	// Doomed says that a collector found no record to need it. The next deletes it, if that still holds.
	Doomed bool `msgpack:"doomed,omitempty"`
}

// newKey is random, so that a late deletion can never hit a later copy of the same layer.
func newKey(digest wire.SHA256) string { return hex.EncodeToString(digest[:]) + "-" + rand.Text() }

// digestIn reports false for a key that newKey did not make.
func digestIn(key string) (digest wire.SHA256, ok bool) {
	text, _, ok := strings.Cut(key, "-")
	sum, err := hex.DecodeString(text)
	if !ok || err != nil || len(sum) != len(digest) {
		return digest, false
	}
	return wire.SHA256(sum), true
}

// layers are those of one tenant.
type layers struct {
	service *Service
	tenant  string
}

// blobs tries the store for new layers in place of one that it does not know, since that may have been copied there.
func (l layers) blobs(store string) Blobs {
	return cmp.Or(l.service.stores[store], l.service.stores[l.service.options.Store])
}

func (l layers) locate(ctx context.Context, layer wire.Layer) (row[location], error) {
	return read[location](ctx, l.service.index, l.tenant, blobKey(layer.Digest))
}

// Open returns a layer's blob. A Read fails in place of io.EOF if the blob does not match its digest.
func (l layers) Open(ctx context.Context, layer wire.Layer) (io.ReadCloser, error) {
	at, err := l.locate(ctx, layer)
	if err != nil {
		return nil, err
	}
	if at.value == nil {
		return nil, l.broken(layer, "missing")
	}
	return l.openAt(ctx, layer, at.value)
}

func (l layers) openAt(ctx context.Context, layer wire.Layer, at *location) (io.ReadCloser, error) {
	blob, err := l.blobs(at.Store).Get(ctx, l.tenant, at.Key)
	switch {
	case errors.Is(err, fs.ErrNotExist) && l.service.stores[at.Store] == nil:
		return nil, wire.Errorf(wire.CodeInternal, "the snapshot's layer %s is kept in the store %s, but this is set up for %s; "+
			"all workers need the same `snapshots.store`", layer.Digest, at.Store, l.service.options.Store)
	case errors.Is(err, fs.ErrNotExist):
		return nil, l.broken(layer, "missing")
	case err != nil:
		return nil, storeError(ctx, err)
	}
	return &checkedBlob{Closer: blob, blob: io.LimitReader(blob, layer.Size+1), layer: layer, layers: l, hash: sha256.New()}, nil
}

func (l layers) broken(layer wire.Layer, how string) error {
	l.service.options.Count(l.tenant, EventBroken, 1)
	return wire.Errorf(wire.CodeInternal, "the snapshot's layer %s is %s in the store, so the snapshot cannot be used; "+
		"make it again, or ask the fleet's operator to restore a back-up", layer.Digest, how)
}

// storeError says that a blob store failed, unless it or the caller gave a reason.
func storeError(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil || wire.CodeOf(err) != "" {
		return err
	}
	return wire.Errorf(wire.CodeFleetUnavailable, "the snapshot store failed: %v", err)
}

// drain reads a blob to its end, which checks it.
func drain(blob io.ReadCloser, err error) error {
	if err != nil {
		return err
	}
	defer blob.Close()
	_, err = io.Copy(io.Discard, blob)
	return err
}

// claim takes a layer back from the collector. A stored record must pin it already: a collector that dooms it later then sees that.
func (l layers) claim(ctx context.Context, layer wire.Layer) (row[location], error) {
	at, err := l.locate(ctx, layer)
	for err == nil && at.value != nil && at.value.Doomed {
		spared := *at.value
		spared.Doomed = false
		_, err = at.swap(ctx, l.service.index, &spared)
	}
	return at, err
}

// reuse reports whether a pinned layer is there to stay.
func (l layers) reuse(ctx context.Context, layer wire.Layer) (bool, error) {
	at, err := l.claim(ctx, layer)
	if err != nil || at.value == nil {
		return false, err
	}
	has, err := l.blobs(at.value.Store).Has(ctx, l.tenant, at.value.Key, layer.Size)
	return has, storeError(ctx, err)
}

// put stores a pinned layer, unless the tenant has a sound copy. So it also mends one that is damaged.
func (l layers) put(ctx context.Context, layer wire.Layer, blob io.ReaderAt) (added bool, err error) {
	at, err := l.claim(ctx, layer)
	if err != nil {
		return false, err
	}
	var unsound string
	if at.value != nil {
		if drain(l.openAt(ctx, layer, at.value)) == nil {
			return false, nil
		}
		unsound = at.value.Key
	}
	options := l.service.options
	ours := &location{Store: options.Store, Key: newKey(layer.Digest), Size: layer.Size}
	if err := l.blobs(ours.Store).Put(ctx, l.tenant, ours.Key, blob, layer.Size); err != nil {
		l.discard(ctx, ours)
		return false, storeError(ctx, err)
	}
	for at.value == nil || at.value.Key == unsound || at.value.Doomed {
		if _, err := at.swap(ctx, l.service.index, ours); err != nil {
			return false, err
		}
	}
	if at.value.Key != ours.Key { // a rival was first
		l.discard(ctx, ours)
		return false, nil
	}
	options.Count(l.tenant, EventBytesStored, layer.Size)
	return true, nil
}

func (l layers) discard(ctx context.Context, at *location) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	_ = l.blobs(at.Store).Delete(ctx, l.tenant, at.Key)
}

// A checkedBlob holds back the end of a blob that does not match its digest, since a reader may stop at a tar's or a frame's last byte.
type checkedBlob struct {
	io.Closer
	blob   io.Reader
	layer  wire.Layer
	layers layers
	hash   hash.Hash
	size   int64
	err    error
}

func (c *checkedBlob) Read(p []byte) (int, error) {
	if c.err != nil {
		return 0, c.err
	}
	n, err := c.blob.Read(p)
	c.hash.Write(p[:n])
	c.size += int64(n)
	ended := c.size >= c.layer.Size || errors.Is(err, io.EOF)
	if ended && (c.size != c.layer.Size || wire.SHA256(c.hash.Sum(nil)) != c.layer.Digest) {
		n, err = 0, c.layers.broken(c.layer, "damaged")
	}
	c.layers.service.options.Count(c.layers.tenant, EventBytesRead, int64(n))
	c.err = err
	return n, err
}
