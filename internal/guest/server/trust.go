package server

import (
	"slices"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// systemBundles are where Linux systems keep their public roots.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// maxBundleBytes is many times a real bundle. A larger one is passed over.
const maxBundleBytes = 4 << 20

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
	bundle := string(slices.Concat(e.Roots, []byte("\n"), o.publicRoots(e.PublicRoots)))
	for _, place := range places {
		files[place.Path(stream.BundleFile)] = bundle
		files[place.Path(stream.WgetrcFile)] = "ca_certificate = " + place.Path(stream.BundleFile) + "\n"
	}
	return files
}

func (o *Options) publicRoots(fallback []byte) []byte {
	for _, path := range systemBundles {
		if bundle, _ := o.readFile(path, maxBundleBytes); len(bundle) > 0 {
			return bundle
		}
	}
	return fallback
}
