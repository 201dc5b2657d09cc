package server

import (
	"io"
	"net"
	"sync"

	"github.com/hashicorp/yamux"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// An egressSetup is what a sandbox needs to use the broker: the proxy, and some files.
type egressSetup struct {
	mu        sync.Mutex
	listening bool
	files     map[string]string
	stores    *trustStores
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
	o.stores = s.options.updateStores(e)
	o.files = s.options.trustFiles(e)
	if e.NodeShim != "" {
		o.files[e.Path(stream.NodeShimFile)] = e.NodeShim
	}
	o.write(&s.options, true)
	s.options.configureCargo(e)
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

// restore puts back the files that a job has removed, as it may along with the rest of /tmp.
func (o *egressSetup) restore(options *Options) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.write(options, false)
	o.stores.refresh()
}

func (o *egressSetup) write(options *Options, replace bool) {
	for path, content := range o.files {
		options.writeFile(path, content, 0o444, replace)
	}
}
