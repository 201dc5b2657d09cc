package registry

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	maxLinkedHosts = 256 // for each source

	// samplesPerSource counts the names that are taken from the rules.
	samplesPerSource = 4
	exploreTimeout   = 10 * time.Second
	exploreInterval  = time.Minute
)

// links holds the hosts that a profile's indexes have linked to. They are shared by its scopes,
// since one with a lock file reads no index. It is safe for concurrent use.
type links struct {
	mu     sync.Mutex
	byHost map[string][]*source
	counts map[*source]int

	// exploring is held for the whole of explore, and guards what follows.
	exploring  *semaphore.Weighted
	unexplored []*source
	retryAt    time.Time
}

// add reports false if src has linked to too many hosts for this one to be remembered.
func (l *links) add(host string, src *source) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case slices.Contains(l.byHost[host], src):
		return true
	case l.counts[src] == maxLinkedHosts:
		return false
	case l.byHost == nil:
		l.byHost, l.counts = map[string][]*source{}, map[*source]int{}
	}
	l.byHost[host] = append(l.byHost[host], src)
	l.counts[src]++
	return true
}

func (l *links) sources(host string) []*source {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.byHost[host])
}

// explore has a few indexes of each reachable source read, so that the hosts of its files are known before anyone
// asks it for one. read reports whether the source answered: one that did not is tried again after a while.
func (l *links) explore(ctx context.Context, reachable func(host string) bool, read func(context.Context, *source, page) bool) {
	if l.exploring.Acquire(ctx, 1) != nil {
		return
	}
	defer l.exploring.Release(1)
	if len(l.unexplored) == 0 || time.Now().Before(l.retryAt) {
		return
	}
	limited, cancel := context.WithTimeout(ctx, exploreTimeout)
	defer cancel()
	l.unexplored = slices.DeleteFunc(l.unexplored, func(src *source) bool {
		if !reachable(src.root.Host) {
			return false
		}
		failed := slices.ContainsFunc(samples(src), func(p page) bool { return !read(limited, src, p) })
		if failed && ctx.Err() == nil { // a client that leaves must not make the next one skip this
			l.retryAt = time.Now().Add(exploreInterval)
		}
		return !failed
	})
}

// samples lists the indexes that are likeliest to show where a source keeps the files that the rules are about.
func samples(src *source) (pages []page) {
	if src.sample() == "" {
		return nil
	}
	for _, name := range src.named(samplesPerSource) {
		if p, ok := src.page(name); ok && p.part == "" { // never a crate, whose settings are enough
			pages = append(pages, p)
		}
	}
	return append(pages, page{name: src.sample()})
}
