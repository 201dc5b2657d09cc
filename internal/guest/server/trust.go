package server

import (
	"slices"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/internal/guest/trust"
)

// trustFiles returns, by path, the files that make programs trust the worker's roots. It is never nil.
func (o *Options) trustFiles(e *stream.Egress) map[string]string {
	files := map[string]string{}
	if len(e.Roots) == 0 {
		return files
	}
	places := []stream.Egress{*e}
	if o.Image == nil && e.InRunFolder { // where programs may have been told to look
		places = append(places, stream.Egress{})
	}
	bundle := string(slices.Concat(e.Roots, []byte("\n"), trust.OwnRoots(o.publicRoots(e.PublicRoots))))
	for _, place := range places {
		files[place.Path(stream.BundleFile)] = bundle
		files[place.Path(stream.WgetrcFile)] = "ca_certificate = " + place.Path(stream.BundleFile) + "\n"
	}
	return files
}

func (o *Options) publicRoots(fallback []byte) []byte {
	for _, path := range trust.Bundles {
		if bundle, _ := o.readFile(path, trust.MaxStoreBytes); len(bundle) > 0 {
			return bundle
		}
	}
	return fallback
}
