package testregistry

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

// A Server listens on 127.0.0.1 until its test ends. It has a name of its own
// under .localhost, because Go sends nothing for plain localhost to a proxy.
type Server struct {
	// URL is "https://" and Host, which is name:port.
	URL, Host string
	// Index is the URL to give an installer, or git. For Serve it is URL.
	Index string
	// Files is the server of a registry's downloads: by default, the same one.
	Files *Server

	mu   sync.Mutex
	seen Traffic
}

// Traffic is what a Server has seen.
type Traffic struct {
	Requests    []Request
	Connections int
}

// A Request is the head of one, as it arrived.
type Request struct {
	Method, URI string
	Header      http.Header
}

var serverCount atomic.Int64

// Serve starts a server for handler.
func (ca *CA) Serve(t testing.TB, handler http.Handler) *Server {
	t.Helper()
	return ca.serve(t, "origin", "", handler)
}

func (ca *CA) serve(t testing.TB, kind, indexPath string, handler http.Handler) *Server {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	name := fmt.Sprintf("%s%d.localhost", kind, serverCount.Add(1))
	s := &Server{Host: fmt.Sprintf("%s:%d", name, listener.Addr().(*net.TCPAddr).Port)}
	s.URL = "https://" + s.Host
	s.Index, s.Files = s.URL+indexPath, s

	server := &httptest.Server{
		Listener: listener,
		TLS:      &tls.Config{Certificates: []tls.Certificate{ca.Certificate(t, name)}},
		Config: &http.Server{
			Handler:   s.recording(handler),
			ConnState: s.countConnection,
			// Tests cause failed handshakes on purpose.
			ErrorLog: log.New(io.Discard, "", 0),
		},
	}
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return s
}

// Requests returns the traffic so far.
func (s *Server) Requests() Traffic {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Traffic{Requests: slices.Clone(s.seen.Requests), Connections: s.seen.Connections}
}

// URIs lists those of the requests, in order and with their escapes.
func (t Traffic) URIs() []string {
	uris := make([]string, len(t.Requests))
	for i, r := range t.Requests {
		uris[i] = r.URI
	}
	return uris
}

func (s *Server) recording(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.seen.Requests = append(s.seen.Requests, Request{r.Method, r.RequestURI, r.Header.Clone()})
		s.mu.Unlock()
		handler.ServeHTTP(w, r)
	})
}

func (s *Server) countConnection(_ net.Conn, state http.ConnState) {
	if state == http.StateNew {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.seen.Connections++
	}
}

// dialLoopback takes only the port from address: not every resolver knows *.localhost.
func dialLoopback(ctx context.Context, network, address string) (net.Conn, error) {
	_, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
}

// An object is one of JSON's.
type object = map[string]any

// encode panics on failure, which only a mistake in this package can cause.
func encode(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}
