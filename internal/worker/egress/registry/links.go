package registry

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	maxLinkedHosts = 256 // for each source

	// samplesPerSource counts the names that are taken from the rules, or from a source's own list.
	samplesPerSource = 4
	exploreTimeout   = 10 * time.Second
	exploreInterval  = time.Minute
)

// links holds the hosts that a profile's indexes have linked to. They are shared by its scopes,
// since one with a lock file reads no index. It is safe for concurrent use.
type links struct {
	// dir has a folder for each source, and in that an empty file for each host, so that a restart forgets none.
	dir string

	mu     sync.Mutex
	byHost map[string][]*source
	counts map[*source]int // of those that are new since the start

	// exploring is held for the whole of explore, and guards what follows.
	exploring  *semaphore.Weighted
	unexplored []*source
	retryAt    time.Time
}

func newLinks(stateDir string) *links {
	return &links{
		dir: filepath.Join(stateDir, "linked-hosts"), byHost: map[string][]*source{}, counts: map[*source]int{},
		exploring: semaphore.NewWeighted(1),
	}
}

func (l *links) folderOf(src *source) string {
	return filepath.Join(l.dir, fmt.Sprintf("%s-%.8x", src.ecosystem, sha256.Sum256([]byte(src.root.String()))))
}

// recall adds the hosts that src linked to before the worker started. Call it before l is shared.
func (l *links) recall(src *source) {
	files, _ := os.ReadDir(l.folderOf(src)) // most have linked to none
	for _, file := range files {
		if host, err := url.PathUnescape(file.Name()); err == nil {
			l.byHost[host] = append(l.byHost[host], src)
		}
	}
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
	}
	l.byHost[host] = append(l.byHost[host], src)
	l.counts[src]++
	if folder := l.folderOf(src); os.MkdirAll(folder, 0o700) == nil {
		_ = os.WriteFile(filepath.Join(folder, url.PathEscape(host)), nil, 0o600) // a full disk must not fail the index
	}
	return true
}

func (l *links) sources(host string) []*source {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.byHost[host])
}

// explore has a few indexes of each reachable source read, so that the hosts of its files are known before anyone
// asks it for one. read reports whether the source answered: one that did not is tried again after a while.
func (l *links) explore(ctx context.Context, reachable func(host string) bool, read func(context.Context, *source) bool) {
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
		failed := !read(limited, src)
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
