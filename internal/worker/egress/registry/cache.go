package registry

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	cacheSize     = 1 << 15
	cacheLifetime = 10 * time.Minute
)

// A cache remembers the files that indexes listed, so that a download need not fetch its index again. It keeps
// dates, never verdicts. The library's expirable cache would leave a goroutine behind for each scope.
type cache struct{ files *lru.Cache[cacheKey, cached] }

// A cacheKey is a digest, so that long URLs take no more room than short ones.
type cacheKey [sha256.Size]byte

type cached struct {
	name, version      string
	published, expires time.Time
}

// An entry is a release, and the package whose index listed it.
type entry struct {
	name string
	release
}

func newCache() cache {
	files, _ := lru.New[cacheKey, cached](cacheSize) // fails only for a size below 1
	return cache{files}
}

func keyOf(src *source, file target) cacheKey {
	return sha256.Sum256(fmt.Appendf(nil, "%p %q", src, file))
}

func (c cache) add(src *source, name string, releases []release) {
	// Of two entries for one file the first counts, as it does in a search. A concurrent find must never see the second.
	expires, seen := time.Now().Add(cacheLifetime), map[target]bool{}
	for _, r := range releases[:min(len(releases), cacheSize)] {
		if !seen[r.file] && !r.dateDeferred {
			seen[r.file] = true
			c.files.Add(keyOf(src, r.file), cached{name: strings.Clone(name), version: strings.Clone(r.version), published: r.published, expires: expires})
		}
	}
}

func (c cache) find(src *source, file target) (entry, bool) {
	found, _ := c.files.Get(keyOf(src, file))
	return entry{found.name, release{file: file, version: found.version, published: found.published}}, time.Now().Before(found.expires)
}
