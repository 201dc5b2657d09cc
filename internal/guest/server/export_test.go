package server

import "net"

// ListenOn has the proxy serve listener, in place of its fixed port.
func (s *Server) ListenOn(listener net.Listener) {
	s.egressSetup.listening = true
	go newProxy(&s.options, s.brokerLink).serveAll(listener)
}
