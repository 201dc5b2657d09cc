// Package registry applies package rules to the protocols of Python and npm
// registries, so that they hold for whatever asks: an installer resolving a
// dependency, or curl. The client and the registry's metadata are both hostile.
// docs/package-rules.md has the rules.
package registry

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
)

// A Registry is a source of one ecosystem's packages.
type Registry struct {
	Ecosystem string
	// URL is what an installer is given: for Python, the simple index.
	URL *url.URL
	// DownloadHosts serve its files, as the host of URL may.
	DownloadHosts []string
}

// NewFilter returns the filter that applies rules to registries. It ignores
// those of an ecosystem that it cannot filter.
func NewFilter(rules Rules, registries []Registry) egress.Filter {
	f := &filter{rules: rules, sources: map[string][]*source{}, parsing: semaphore.NewWeighted(indexesPerFilter), memory: workerMemory}
	for _, r := range registries {
		if !Filters(r.Ecosystem) {
			continue
		}
		root := &url.URL{Scheme: "https", Host: hostOf(r.URL), Path: strings.TrimRight(r.URL.Path, "/") + "/"}
		src := &source{protocol: protocols[r.Ecosystem], ecosystem: r.Ecosystem, root: root}
		f.add(root.Host, src)
		for _, host := range r.DownloadHosts {
			f.add(hostOf(&url.URL{Host: host}), src)
		}
	}
	return f
}

type filter struct {
	rules Rules
	// sources holds those that use each host, deepest root first.
	sources map[string][]*source
	parsing *semaphore.Weighted
	memory  *memory
}

// A source is a Registry, ready for use.
type source struct {
	protocol
	ecosystem string
	root      *url.URL // its path ends in a slash
}

// relative returns the part of t's path that lies beneath the root, if it does.
func (src *source) relative(t target) (string, bool) {
	rest, ok := strings.CutPrefix(t.path, src.root.Path)
	return rest, ok && t.host == src.root.Host
}

func (f *filter) add(host string, src *source) {
	if slices.Contains(f.sources[host], src) {
		return
	}
	f.sources[host] = append(f.sources[host], src)
	slices.SortStableFunc(f.sources[host], func(a, b *source) int { return cmp.Compare(len(b.root.Path), len(a.root.Path)) })
}

func (f *filter) Hosts() []string { return slices.Sorted(maps.Keys(f.sources)) }

func (f *filter) Wrap(next http.RoundTripper, report func(egress.Package)) http.RoundTripper {
	return &scope{filter: f, next: next, report: report, holding: semaphore.NewWeighted(indexesPerScope), known: newCache()}
}

// A scope carries one scope's requests. What it learns stays with it, because
// its credentials may show it what others cannot see.
type scope struct {
	*filter
	next    http.RoundTripper
	report  func(egress.Package)
	holding *semaphore.Weighted
	known   cache
}

// RoundTrip takes a request for a package's index or for one of its files, an audit or an upload, and refuses any other.
func (s *scope) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	t := targetOf(req.URL)
	about := egress.Package{Host: t.host}
	if req.URL.Scheme != "https" || !isPlainPath(req.URL) {
		return s.refuseUnattributed(req, about), nil
	}
	src, rest := s.owner(t)
	switch {
	case src != nil && t.query == "" && isNPMAudit(src, req.Method, rest):
		return s.send(req)
	case isUpload(req):
		return s.upload(req)
	case req.Method != http.MethodGet && req.Method != http.MethodHead:
		return s.refuseUnattributed(req, about), nil
	}
	if src != nil && t.query == "" {
		if name, ok := src.indexName(rest); ok {
			return s.serveIndex(req, src, name)
		}
	}
	return s.serveDownload(req, t)
}

// ownerFirst lists the sources that might hold a file, which need not lie beneath their roots.
func (f *filter) ownerFirst(t target) []*source {
	owner, _ := f.owner(t)
	if owner == nil {
		return f.sources[t.host]
	}
	others := slices.DeleteFunc(slices.Clone(f.sources[t.host]), func(src *source) bool { return src == owner })
	return slices.Insert(others, 0, owner)
}

// owner returns the source with the deepest root above t, and the path beneath that.
func (f *filter) owner(t target) (*source, string) {
	for _, src := range f.sources[t.host] {
		if rest, ok := src.relative(t); ok {
			return src, rest
		}
	}
	return nil, ""
}
