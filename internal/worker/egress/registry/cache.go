package registry

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	generationSize = 1 << 15
	cacheLifetime  = 10 * time.Minute
)

// A cache remembers the files that indexes listed, so that a download need not
// fetch its index again. It keeps dates, never verdicts. When the newer of its
// two generations is full, the older is dropped.
type cache struct {
	now func() time.Time

	mu           sync.Mutex
	newer, older map[cacheKey]cached
}

// A cacheKey is a digest, so that long URLs take no more room than short ones.
type cacheKey [sha256.Size]byte

type cached struct {
	version            string
	published, expires time.Time
}

func newCache(now func() time.Time) *cache { return &cache{now: now, newer: map[cacheKey]cached{}} }

func keyOf(src *source, name string, file target) cacheKey {
	return sha256.Sum256(fmt.Appendf(nil, "%p %q %q", src, name, file))
}

func (c *cache) add(src *source, name string, releases []release) {
	c.mu.Lock()
	defer c.mu.Unlock()
	expires := c.now().Add(cacheLifetime)
	// Backwards, so that of two entries for one file the first counts, as it does in a search.
	for _, r := range slices.Backward(releases[:min(len(releases), generationSize)]) {
		if len(c.newer) >= generationSize {
			c.newer, c.older = map[cacheKey]cached{}, c.newer
		}
		c.newer[keyOf(src, name, r.file)] = cached{version: strings.Clone(r.version), published: r.published, expires: expires}
	}
}

func (c *cache) find(src *source, name string, file target) (release, bool) {
	key := keyOf(src, name, file)
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, ok := c.newer[key]
	if !ok {
		entry = c.older[key]
	}
	return release{file: file, version: entry.version, published: entry.published}, c.now().Before(entry.expires)
}
