// Package registry applies package rules to the protocols of Python, npm, Go and
// cargo registries, so that they hold for whatever asks: an installer resolving a
// dependency, or curl. The client and the registry's metadata are both hostile.
//
// A protocol reads URLs and documents, a judge applies the rules, and a scope
// joins the two for each request. docs/package-rules.md has the rules.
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
	// URL is what an installer is given: for Python the simple index, and for cargo the sparse one.
	URL *url.URL
	// DownloadHosts serve its files and nothing else. Other hosts of its files are learnt from its indexes.
	DownloadHosts []string
}

// NewFilter returns the filter that applies rules to registries. It ignores those of an
// ecosystem that it does not know. stateDir holds the hosts that indexes link to, and large indexes in nameless files.
func NewFilter(rules Rules, registries []Registry, stateDir string) egress.Filter {
	f := &filter{
		byHost: map[string][]*source{}, links: newLinks(stateDir), spoolDir: stateDir,
		parsing: semaphore.NewWeighted(indexesPerFilter), memory: workerMemory,
	}
	for _, r := range registries {
		if protocols[r.Ecosystem] == nil {
			continue
		}
		root := &url.URL{Scheme: "https", Host: hostOf(r.URL), Path: strings.TrimRight(r.URL.Path, "/") + "/"}
		root.RawPath = strings.TrimRight(r.URL.EscapedPath(), "/") + "/"
		src := &source{protocol: protocols[r.Ecosystem], judge: newJudge(rules, r.Ecosystem), root: root}
		f.add(root.Host, src)
		f.links.recall(src)
		for _, host := range r.DownloadHosts {
			f.add(hostOf(&url.URL{Host: host}), src)
		}
		if len(r.DownloadHosts) == 0 {
			f.links.unexplored = append(f.links.unexplored, src)
		}
	}
	return f
}

// A filter is what the scopes of one profile share.
type filter struct {
	// byHost holds the sources that are known to use each host, deepest root first.
	byHost   map[string][]*source
	links    *links
	spoolDir string
	parsing  *semaphore.Weighted
	memory   *memory
}

// A source is a Registry, ready for use.
type source struct {
	protocol
	judge
	root *url.URL // its path ends in a slash
}

func (f *filter) add(host string, src *source) {
	if slices.Contains(f.byHost[host], src) {
		return
	}
	f.byHost[host] = append(f.byHost[host], src)
	slices.SortStableFunc(f.byHost[host], func(a, b *source) int { return cmp.Compare(len(b.root.Path), len(a.root.Path)) })
}

func (f *filter) Hosts() []string { return slices.Sorted(maps.Keys(f.byHost)) }

func (f *filter) Wrap(next http.RoundTripper, report func(egress.Package)) http.RoundTripper {
	up := upstream{next: next, spoolDir: f.spoolDir}
	return &scope{filter: f, upstream: up, loader: newLoader(f, up), reporter: report}
}

// covers reports whether requests to a host pass through the filter.
func (f *filter) covers(host string) bool { return len(f.byHost[host])+len(f.links.sources(host)) > 0 }

// owner returns the source with the deepest root above t, and the path beneath that.
func (f *filter) owner(t target) (*source, string) {
	for _, src := range f.byHost[t.host] {
		if rest, ok := t.beneath(src.root); ok {
			return src, rest
		}
	}
	return nil, ""
}

// holders lists the sources that might hold a file, which need not lie beneath their roots. Its owner comes first.
func (f *filter) holders(t target) (holders []*source) {
	owner, _ := f.owner(t)
	for _, src := range slices.Concat([]*source{owner}, f.byHost[t.host], f.links.sources(t.host)) {
		if src != nil && !slices.Contains(holders, src) {
			holders = append(holders, src)
		}
	}
	return holders
}

// isPlain reports whether every server would read u's path as we do. The escapes in a root are the operator's, and are trusted.
func (f *filter) isPlain(u *url.URL) bool {
	return slices.ContainsFunc(f.holders(targetOf(u)), func(src *source) bool { return isPlainPath(u, src.root) })
}
