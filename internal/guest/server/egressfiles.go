package server

import (
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/internal/guest/trust"
)

// egressFiles are what tells a sandbox's programs of the broker: its roots, and some settings.
type egressFiles struct {
	mu sync.Mutex
	// contents and links are by path. A job may remove them, as it may the rest of /tmp.
	contents, links map[string]string
	stores          *trustStores
}

// apply writes the files of a worker's Egress. It returns at once, so that the worker can prepare its first job meanwhile.
func (f *egressFiles) apply(o *Options, e *stream.Egress) {
	f.mu.Lock()
	go func() {
		defer f.mu.Unlock()
		f.stores = o.updateStores(e)
		f.contents, f.links = map[string]string{}, map[string]string{}
		if len(e.Roots) > 0 {
			f.planBundle(o, e)
		}
		if e.NodeShim != "" {
			f.contents[e.Path(stream.NodeShimFile)] = e.NodeShim
		}
		maps.Copy(f.contents, npmStarters(o, e))
		f.write(o, true)
		o.configureCargo(e)
		if o.writableRoot() {
			o.configureSystem(e)
		}
	}()
}

// restore comes before each job. It waits for apply, and puts back what an earlier job has removed.
func (f *egressFiles) restore(o *Options) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.write(o, false)
	f.stores.refresh()
}

// planBundle adds the bundle that the variables name. Where it can it links, since a copy would slow each start.
func (f *egressFiles) planBundle(o *Options, e *stream.Egress) {
	bundle, wgetrc := e.Path(stream.BundleFile), e.Path(stream.WgetrcFile)
	f.contents[wgetrc] = "ca_certificate = " + bundle + "\n"
	if system := f.stores.readOnlyBundle; system != "" {
		f.links[bundle] = system
	} else {
		f.contents[bundle] = string(slices.Concat(e.Roots, []byte("\n"), trust.OwnRoots(o.publicRoots(e.PublicRoots))))
	}
	if o.Image == nil && e.InRunFolder { // where programs may have been told to look
		f.links[stream.TempFolder+"/"+stream.BundleFile] = bundle
		f.links[stream.TempFolder+"/"+stream.WgetrcFile] = wgetrc
	}
}

func (f *egressFiles) write(o *Options, replace bool) {
	for path, content := range f.contents {
		mode := os.FileMode(0o444)
		if strings.HasPrefix(content, "#!") {
			mode = 0o555
		}
		o.writeFile(path, content, mode, replace)
	}
	for path, target := range f.links {
		if present, _ := os.Readlink(path); present != target {
			o.writeLink(path, target, replace)
		}
	}
}

func (o *Options) publicRoots(fallback []byte) []byte {
	for _, path := range trust.Bundles {
		if bundle, _ := o.readFile(path, trust.MaxStoreBytes); len(bundle) > 0 {
			return bundle
		}
	}
	return fallback
}
