package server

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/hashicorp/yamux"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// systemBundles are where Linux systems keep their public roots.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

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
	if e.NodeShim != "" {
		o.files[stream.NodeShimPath] = e.NodeShim
	}
	if len(e.Roots) > 0 {
		o.files[stream.BundlePath] = string(slices.Concat(e.Roots, []byte("\n"), publicRoots(e.PublicRoots)))
		o.files[stream.WgetrcPath] = "ca_certificate = " + stream.BundlePath + "\n"
	}
	o.write(true)

	s.mu.Lock()
	defer s.mu.Unlock()
	if to.session == s.session {
		s.brokered = to
	}
	return nil
}

func publicRoots(fallback []byte) []byte {
	for _, path := range systemBundles {
		if bundle, _ := os.ReadFile(path); len(bundle) > 0 {
			return bundle
		}
	}
	return fallback
}

// restore puts back the files that a job has removed along with the rest of /tmp.
func (o *egressSetup) restore() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.write(false)
}

// write reports nothing: a sandbox whose /tmp is full must still run the job that empties it.
func (o *egressSetup) write(replace bool) {
	for path, content := range o.files {
		if _, err := os.Lstat(path); err == nil && !replace || os.MkdirAll(filepath.Dir(path), 0o755) != nil {
			continue
		}
		// By renaming a new file, so that no job sees half of one, or leads the guest through a symlink.
		file, err := os.CreateTemp(filepath.Dir(path), ".new-")
		if err != nil {
			continue
		}
		_, err = file.WriteString(content)
		if errors.Join(err, file.Chmod(0o444), file.Close()) != nil || os.Rename(file.Name(), path) != nil {
			_ = os.Remove(file.Name())
		}
	}
}
