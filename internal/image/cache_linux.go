package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"

	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	defaultCacheMB = 20480
	pullTimeout    = time.Hour
	// knownTagTimeout is how long a registry gets to say whether a cached tag has moved.
	knownTagTimeout = 10 * time.Second
)

// Options say where a Cache is, and how it gets images.
type Options struct {
	// Dir may be shared by several caches and processes.
	Dir string
	// IDs own the layers' files. Layers of other IDs are kept apart.
	IDs layer.IDs
	// AuthFile is the path of registries' credentials, in Docker's format. Empty means none.
	AuthFile string
	// Mirrors maps a registry to the host, and perhaps the path, that is asked in its place.
	Mirrors map[string]string
	// CacheMB is the size above which images that nothing holds are removed. Zero means 20480.
	CacheMB int64
}

// A Cache pulls images and keeps them. It is safe for concurrent use.
type Cache struct {
	store      *store
	registries *registries
	authFile   string
}

// A Request asks for an image on behalf of one sandbox.
type Request struct {
	Reference string
	// Tenant is empty for an image that the operator named. Tenants share nothing, not even layers.
	Tenant string
	// Holder is a lasting name of the sandbox.
	Holder string
	// Progress, if set, is told what a pull is doing. Calls do not overlap, and end before Get returns.
	Progress func(message string)
}

// An Image is ready to be mounted.
type Image struct {
	// Reference is the normalised name and the digest.
	Reference string
	// Layers are folders, the bottom one first. There may be none.
	Layers []string
	wire.ImageConfig
}

// Open returns the cache in a folder, which it makes if need be.
func Open(o Options) (*Cache, error) {
	s := &store{dir: filepath.Join(o.Dir, o.IDs.Key()), ids: o.IDs, maxBytes: cmp.Or(o.CacheMB, defaultCacheMB) << 20}
	if err := s.makeFolders(); err != nil {
		return nil, fmt.Errorf("make the image cache: %w", err)
	}
	return &Cache{store: s, authFile: o.AuthFile, registries: &registries{client: newClient(o.AuthFile), mirrors: o.Mirrors}}, nil
}

// Get pulls whatever the cache lacks of an image, and keeps the image for the holder until Release, also across restarts.
// A holder holds one image. The error is ctx's, or else a *wire.Error.
func (c *Cache) Get(ctx context.Context, r Request) (*Image, error) {
	name, err := reference.ParseDockerRef(r.Reference)
	if err != nil {
		return nil, invalid("%.300q is not an image's reference: %.100v", r.Reference, err)
	}
	bounded, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	got, err := c.get(bounded, name, r)
	if err == nil {
		return got, nil
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	cause := explain(err)
	return nil, wire.Errorf(cause.Code, "cannot pull the image %s: %s", name, cause.Message)
}

func (c *Cache) get(ctx context.Context, name reference.Named, r Request) (*Image, error) {
	from := c.registries.repository(name)
	// What one tenant or one set of logins was allowed to read says nothing of another.
	key := func(reference string) string { return keyOf(r.Tenant, c.authFile, reference) }
	report := newProgress(name.String(), r.Progress)
	at, err := c.resolve(ctx, from, name, key(name.String()), report)
	if err != nil {
		return nil, err
	}
	pinned := name.Name() + "@" + at.String()
	got, err := c.store.hold(key(pinned), r.Holder)
	if errors.Is(err, fs.ErrNotExist) {
		// A hostile registry could claim the layers of another's images, so each has its own.
		p := pull{store: c.store, from: from, progress: report, key: key(pinned), owner: keyOf(r.Tenant, reference.Domain(name))}
		got, err = p.run(ctx, pinned, at, r.Holder)
	}
	if _, byDigest := name.(reference.Digested); err == nil && !byDigest {
		err = c.store.setTag(key(name.String()), key(pinned))
	}
	return got, err
}

// resolve returns the digest that a reference means now or, while its registry is unavailable, meant last.
func (c *Cache) resolve(ctx context.Context, from repository, name reference.Named, tagKey string, report *progress) (digest.Digest, error) {
	if pinned, ok := name.(reference.Digested); ok {
		return pinned.Digest(), nil
	}
	last := c.store.tag(tagKey)
	if last != "" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, knownTagTimeout)
		defer cancel()
	}
	at, err := from.resolve(ctx, name.(reference.Tagged).Tag())
	if err != nil && last != "" && explain(err).Retryable && !errors.Is(err, context.Canceled) {
		report.say("using the cached image %s, since %s", name, explain(err).Message)
		return last, nil
	}
	return at, err
}

// Held returns the image that a holder holds, and asks no registry. The error is fs.ErrNotExist if there is none.
func (c *Cache) Held(holder string) (*Image, error) {
	return c.store.image(c.store.path(holdsDir, keyOf(holder)))
}

// Release ends the holds that these holders have, and removes what the cache then has no room for.
func (c *Cache) Release(holders ...string) (err error) {
	var freed bool
	for _, holder := range holders {
		released, failure := c.store.release(holder)
		freed, err = freed || released, errors.Join(err, failure)
	}
	if freed {
		c.store.trim()
	}
	return err
}
