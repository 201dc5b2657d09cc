package registry

import (
	"io"
	"net/url"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

var protocols = map[string]protocol{
	wire.EcosystemPython: python{},
	wire.EcosystemNode:   npm{},
	wire.EcosystemGo:     golang{},
	wire.EcosystemCargo:  cargo{},
}

// A protocol knows the URLs and the documents of one kind of registry. It applies no rule.
// Paths are those beneath the registry's root.
type protocol interface {
	// page returns the index, or the part of one, that is at a path.
	page(path string) (page, bool)
	// isService reports whether a path holds something that installers need and that is no package.
	isService(path string) bool
	// claims lists the packages whose file t might be, likeliest first. q names no page.
	claims(q query, t target) ([]claim, error)
	// load fetches the page that q names.
	load(q query) (index, error)
	// sample names a small package that a mirror of the public registry will have, or nothing if indexes hold no links.
	sample() string
}

// A lister is a protocol whose registries name their packages. A private one may have none that we could guess.
type lister interface {
	// list returns the pages of the first few. q names no page.
	list(q query, limit int) ([]page, error)
}

// A page is a package's index, or what that says of one version or tag.
type page struct {
	name string
	part string // empty for the whole index
	// version is set if the URL spells it out.
	version string
}

// A query is what a protocol gets to work with for one request.
type query struct {
	page
	root *url.URL
	// accept is the client's header.
	accept    string
	needDates bool
	// permits reports whether the rules let a release of the package through.
	permits func(release) bool
	// fetch returns a document of at most limit bytes, or a *statusError if the registry declines.
	fetch func(u *url.URL, accept string, limit int64) (document, error)
	// settings is fetch for the registry's one small document about itself, which is remembered.
	settings func(u *url.URL) ([]byte, error)
	// link says that a host serves the registry's files. That is understood for those of releases.
	link func(host string)
}

type document struct {
	url       *url.URL // after redirects
	mediaType string
	body      *io.SectionReader
}

// An index is what a registry says of one package. It may read its document until it has been rendered.
type index interface {
	releases() []release
	// render writes what the client asked for, less the releases that q does not permit. w keeps its first error.
	render(w io.Writer, q query) (contentType string, err error)
}

// A release is a file that an index lists.
type release struct {
	file      target
	version   string
	published time.Time // zero if the registry does not say
	// dateDeferred says that the date was not asked for. It is when the release itself is.
	dateDeferred bool
}

// A claim is a reading of a download's URL. It holds if its page lists file.
type claim struct {
	// page has no name if the URL has none. The file must then have been listed lately.
	page
	file target
	// certain says that the protocol reserves this URL for the release, so only its date is in doubt.
	certain bool
	// metadata says that the request is for a description of the file.
	metadata bool
	// forGraph says that the installer needs this description even of versions that it will not choose.
	forGraph bool
}

// Bounds on what a registry may send. Bytes are counted after decompression.
const (
	maxIndexBytes = 128 << 20
	// maxValueBytes is for one field of an index, or what it says of one version.
	maxValueBytes = 16 << 20
	// maxSmallBytes is for a Go version's .info and for cargo's config.json.
	maxSmallBytes   = 64 << 10
	maxEntries      = 100_000
	maxNameBytes    = 214
	maxVersionBytes = 256
	maxURLBytes     = 4096
)

var errTooManyEntries = unusable("it has more than %d entries", maxEntries)
