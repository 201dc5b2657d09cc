package server

import (
	"net"
	"sync"

	"github.com/hashicorp/yamux"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// An egressSetup is what a sandbox needs to use the broker: the proxy, and some files.
type egressSetup struct {
	mu        sync.Mutex
	listening bool
	files     egressFiles
}

// serveEgress answers a worker's Egress, and keeps the stream for as long as the worker is attached.
func (s *Server) serveEgress(st *yamux.Stream, frames *stream.Framer, e *stream.Egress) {
	to := &brokerLink{session: st.Session(), answers: e.Lookups, frames: frames}
	var answer stream.Equipped
	to.sending.Lock() // the answer goes before any Report
	if err := s.equip(to, e); err != nil {
		answer.Error = err.Error()
	}
	_ = frames.Send(answer, nil)
	to.sending.Unlock()
	<-st.Session().CloseChan()
}

func (s *Server) brokerLink() *brokerLink {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.brokered
}

// listen opens the proxy, and beside it the transparent one if the sandbox can have that.
func (s *Server) listen() error {
	listener, err := net.Listen("tcp", stream.ProxyAddress)
	if err != nil {
		return err
	}
	p := newProxy(&s.options, s.brokerLink)
	if s.options.Redirected {
		if err := listenTransparently(p, s.options.Queries); err != nil {
			listener.Close()
			return err
		}
	}
	go p.serveAll(listener)
	return nil
}

// equip applies a worker's Egress, and from then on sends that worker the proxy's connections.
func (s *Server) equip(to *brokerLink, e *stream.Egress) error {
	o := &s.egressSetup
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.listening {
		if err := s.listen(); err != nil {
			return err
		}
		o.listening = true
	}
	o.files.apply(&s.options, e)

	s.mu.Lock()
	defer s.mu.Unlock()
	if to.session == s.session {
		s.brokered = to
	}
	return nil
}
