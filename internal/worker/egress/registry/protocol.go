package registry

import (
	"net/url"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

var protocols = map[string]protocol{wire.EcosystemPython: python{}, wire.EcosystemNode: npm{}}

// Filters reports whether rules can be applied to an ecosystem's registries.
func Filters(ecosystem string) bool { return protocols[ecosystem] != nil }

// A protocol knows the URLs and the documents of one kind of registry.
type protocol interface {
	// indexName returns the package whose index is at a path beneath the root.
	indexName(path string) (name string, ok bool)
	// claims lists the packages whose file t might be, likeliest first.
	claims(src *source, t target) []claim
	// load fetches a package's index.
	load(q query, fetch fetcher) (index, error)
}

// A query asks for one package's index.
type query struct {
	root *url.URL
	name string
	// accept is the client's header.
	accept    string
	needDates bool
}

// A fetcher returns a document, or a *statusError if the registry declines.
type fetcher func(u *url.URL, accept string) (document, error)

type document struct {
	url       *url.URL // after redirects
	mediaType string
	body      []byte
}

// An index is what a registry says of one package.
type index interface {
	releases() []release
	// render leaves out the releases whose dates keep refuses.
	render(accept string, keep func(published time.Time) bool) (contentType string, body []byte, err error)
}

// A release is a file that an index lists.
type release struct {
	file      target
	version   string
	published time.Time // zero if the registry does not say
}

// A claim is a reading of a download's URL. It holds if the index of name lists file.
type claim struct {
	name, version string
	file          target
	// certain says that the protocol reserves this URL for the package, so only its date is in doubt.
	certain bool
	// metadata says that the request is for a description of the file.
	metadata bool
}

// Bounds on what an index may hold.
const (
	maxEntries      = 100_000
	maxNameBytes    = 214
	maxVersionBytes = 256
	maxURLBytes     = 4096
)
