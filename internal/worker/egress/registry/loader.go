package registry

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// A scope's slot is held until the client has taken the index. A filter's is
	// held only to read and rewrite it, so a slow client stalls nobody else.
	indexesPerScope  = 2
	indexesPerFilter = 4

	indexTimeout = 3 * time.Minute
)

var errUnlisted = errors.New("no index lists the file")

// A loader reads indexes for one scope. What it learns of packages stays with it,
// because the scope's credentials may show it what others cannot see.
type loader struct {
	filter   *filter
	upstream upstream
	holding  *semaphore.Weighted
	known    cache
	settings sync.Map // from *source to remembered
}

type remembered struct {
	data    []byte
	expires time.Time
}

func newLoader(f *filter, up upstream) *loader {
	return &loader{filter: f, upstream: up, holding: semaphore.NewWeighted(indexesPerScope), known: newCache()}
}

// with loads a page afresh, remembers its files and passes it to use.
// Even after an error, call done once nothing made from it is held.
func (l *loader) with(req *http.Request, src *source, p page, use func(index, query) error) (done func(), err error) {
	ctx, cancel := context.WithTimeout(req.Context(), indexTimeout)
	defer cancel()
	// The slots are taken in this order, by the first document. The scope's is kept until done, and the others until the return.
	slots, taken := []*semaphore.Weighted{l.holding, l.filter.parsing, l.filter.memory.parsing}, 0
	admit := sync.OnceValue(func() error {
		for ; taken < len(slots); taken++ {
			if err := slots[taken].Acquire(ctx, 1); err != nil {
				return err
			}
		}
		return nil
	})
	defer func() {
		for i := 1; i < taken; i++ {
			slots[i].Release(1)
		}
	}()
	done = sync.OnceFunc(func() {
		if taken > 0 {
			l.holding.Release(1)
		}
	})

	q := l.query(req.WithContext(ctx), src, p, admit)
	x, err := src.load(q)
	if err != nil {
		return done, err
	}
	releases := x.releases()
	for _, r := range releases {
		if !l.link(r.file.host, src) {
			return done, unusable("its indexes link to more than %d hosts", maxLinkedHosts)
		}
	}
	l.known.add(src, p.name, releases)
	return done, use(x, q)
}

// sample reads a few of a source's indexes for their links, and reports whether it answered for each.
func (l *loader) sample(ctx context.Context, src *source) (answered bool) {
	req := (&http.Request{URL: src.root}).WithContext(ctx)
	answered, found := true, false
	read := func(pages []page) {
		for _, p := range pages {
			done, err := l.with(req, src, p, func(index, query) error { return nil })
			done()
			answered, found = answered && (err == nil || isDeclined(err)), found || err == nil
		}
	}
	read(samples(src))
	if private, canList := src.protocol.(lister); canList && answered && !found {
		pages, err := private.list(l.query(req, src, page{}, admitAtOnce), samplesPerSource)
		answered = err == nil || isDeclined(err) || errors.Is(err, errUnusable)
		read(pages)
	}
	return answered
}

func admitAtOnce() error { return nil }

// link reports whether the filter covers a host of src's files.
func (l *loader) link(host string, src *source) bool {
	host = strings.TrimSuffix(host, ":80") // the broker refuses port 80 of a name that is covered
	return slices.Contains(l.filter.byHost[host], src) || l.filter.links.add(host, src)
}

// query returns one whose documents last as long as req's context. If admit is nil, it can fetch only settings.
func (l *loader) query(req *http.Request, src *source, p page, admit func() error) query {
	return query{
		page: p, root: src.root, accept: req.Header.Get("Accept"), needDates: src.needDates(),
		permits: func(r release) bool { return src.check(p.name, r) == nil },
		fetch: func(u *url.URL, accept string, limit int64) (document, error) {
			return l.upstream.fetch(req, u, accept, limit, admit)
		},
		settings: func(u *url.URL) ([]byte, error) { return l.settingsOf(req, src, u) },
		link:     func(host string) { l.link(host, src) },
	}
}

func (l *loader) settingsOf(req *http.Request, src *source, u *url.URL) ([]byte, error) {
	if kept, ok := l.settings.Load(src); ok && time.Now().Before(kept.(remembered).expires) {
		return kept.(remembered).data, nil
	}
	doc, err := l.upstream.fetch(req, u, "application/json", maxSmallBytes, admitAtOnce)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(doc.body)
	if err == nil {
		l.settings.Store(src, remembered{data, time.Now().Add(cacheLifetime)})
	}
	return data, err
}

// find looks for a claim's file in its package's index, which a client with a lock file never asks for.
func (l *loader) find(req *http.Request, src *source, c claim) (found entry, err error) {
	if known, ok := l.known.find(src, c.file); ok && (c.name == "" || c.name == known.name) {
		return known, nil
	}
	if c.name == "" {
		return entry{}, errUnlisted
	}
	done, err := l.with(req, src, c.page, func(x index, _ query) error {
		releases := x.releases()
		at := slices.IndexFunc(releases, func(r release) bool { return r.file == c.file })
		if at < 0 {
			return errUnlisted
		}
		found = entry{c.name, releases[at]}
		return nil
	})
	done()
	return found, err
}

// A heldBody calls done when it is closed.
type heldBody struct {
	io.ReadCloser
	done func()
}

func (b heldBody) Close() error {
	defer b.done()
	return b.ReadCloser.Close()
}
