package server

import (
	"io"
	"net"
	"slices"
	"sync"

	"github.com/hashicorp/yamux"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// systemBundles are where Linux systems keep their public roots.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// maxBundleBytes is many times a real bundle. A larger one is passed over.
const maxBundleBytes = 4 << 20

// An egressSetup is what a sandbox needs to use the broker: the proxy, and some files.
type egressSetup struct {
	mu        sync.Mutex
	listening bool
	files     map[string]string
}

// serveEgress answers a worker's Egress, and keeps the stream for as long as the worker does.
func (s *Server) serveEgress(st *yamux.Stream, frames *stream.Framer, e *stream.Egress) {
	to := &brokerLink{session: st.Session(), frames: frames}
	var answer stream.Equipped
	to.mu.Lock() // the answer goes before any Aborted
	if err := s.equip(to, e); err != nil {
		answer.Error = err.Error()
	}
	_ = frames.Send(answer, nil)
	to.mu.Unlock()
	_, _ = io.Copy(io.Discard, st)
}

// equip applies a worker's Egress, and from then on sends that worker the proxy's connections.
func (s *Server) equip(to *brokerLink, e *stream.Egress) error {
	o := &s.egressSetup
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.listening {
		listener, err := net.Listen("tcp", stream.ProxyAddress)
		if err != nil {
			return err
		}
		o.listening = true
		go s.serveProxy(listener)
	}
	o.files = map[string]string{}
	o.add(&s.options, *e)
	if s.options.Image == nil && e.InRunFolder { // where programs may have been told to look
		o.add(&s.options, stream.Egress{Roots: e.Roots, PublicRoots: e.PublicRoots})
	}
	o.write(&s.options, true)
	if s.options.writableRoot() {
		s.options.configureSystem(e)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if to.session == s.session {
		s.brokered = to
	}
	return nil
}

func (o *egressSetup) add(options *Options, e stream.Egress) {
	if e.NodeShim != "" {
		o.files[e.Path(stream.NodeShimFile)] = e.NodeShim
	}
	if len(e.Roots) > 0 {
		o.files[e.Path(stream.BundleFile)] = string(slices.Concat(e.Roots, []byte("\n"), options.publicRoots(e.PublicRoots)))
		o.files[e.Path(stream.WgetrcFile)] = "ca_certificate = " + e.Path(stream.BundleFile) + "\n"
	}
}

func (o *Options) publicRoots(fallback []byte) []byte {
	for _, path := range systemBundles {
		if bundle, _ := o.readFile(path, maxBundleBytes); len(bundle) > 0 {
			return bundle
		}
	}
	return fallback
}

// restore puts back the files that a job has removed, as it may along with the rest of /tmp.
func (o *egressSetup) restore(options *Options) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.write(options, false)
}

func (o *egressSetup) write(options *Options, replace bool) {
	for path, content := range o.files {
		options.writeFile(path, content, 0o444, replace)
	}
}
