package server

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

const (
	// maxProxied is above the broker's own ceiling, whose refusal says more.
	maxProxied = 288
	// workerTimeout lets a connection outwait a worker's restart.
	workerTimeout = 10 * time.Second
)

// A brokerLink is a worker that takes the proxy's connections.
type brokerLink struct {
	session *yamux.Session

	mu     sync.Mutex
	frames *stream.Framer // of the egress stream
}

// abort has the worker end a stream whose client is gone, and waits until it
// has, so that the worker never holds more streams than the proxy has room for.
func (o *brokerLink) abort(st *yamux.Stream) {
	o.mu.Lock()
	_ = o.frames.Send(stream.Aborted{Stream: st.StreamID()}, nil) // fails if the worker is gone, or too old to listen
	o.mu.Unlock()
	_ = st.SetReadDeadline(time.Now().Add(workerTimeout))
	_, _ = io.Copy(io.Discard, st)
}

// serveProxy passes jobs' connections to the worker. It decides nothing.
func (s *Server) serveProxy(listener net.Listener) {
	room := make(chan struct{}, maxProxied)
	Accept(listener, func(conn net.Conn) {
		room <- struct{}{}
		go func() {
			defer func() { <-room }()
			defer conn.Close()
			s.proxy(conn)
		}()
	})
}

func (s *Server) proxy(conn net.Conn) {
	in := bufio.NewReader(conn)
	if s.options.writableRoot() && asksForPlainPackages(in) {
		redirectToHTTPS(in, conn)
		return
	}
	if inside := dialInside(in); inside != nil {
		defer inside.Close()
		if _, err := http.ReadRequest(in); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n") // a failure shows in the splice
			splice(conn, in, inside)
		}
		return
	}
	to, out := s.openOutward()
	if out == nil {
		_, _ = io.WriteString(conn, "HTTP/1.1 503 No worker is attached to the sandbox\r\nConnection: close\r\n\r\n")
		return
	}
	defer func() { _ = out.Close() }()
	if broken := splice(conn, in, out); broken {
		conn.Close()
		to.abort(out)
	}
}

// dialInside connects a CONNECT for localhost to the sandbox's own server, if it has one on that port.
func dialInside(in *bufio.Reader) net.Conn {
	if _, err := in.Peek(1); err != nil {
		return nil
	}
	start, _ := in.Peek(in.Buffered())
	rest, connect := strings.CutPrefix(string(start), "CONNECT ")
	target, _, whole := strings.Cut(rest, " ")
	host, port, err := net.SplitHostPort(target)
	if !connect || !whole || err != nil {
		return nil
	}
	hosts := loopbacks
	if address, err := netip.ParseAddr(host); err == nil && address.IsLoopback() {
		hosts = []string{host}
	} else if host != "localhost" {
		return nil
	}
	return dialFirst(hosts, port)
}

var loopbacks = []string{"127.0.0.1", "::1"}

// dialFirst returns nil if none accepts. A closed port refuses at once, so the timeout is for a server whose backlog is full, or a starved sandbox.
func dialFirst(hosts []string, port string) net.Conn {
	const timeout = 10 * time.Second
	for _, host := range hosts {
		if conn, err := net.DialTimeout("tcp", net.JoinHostPort(host, port), timeout); err == nil {
			return conn
		}
	}
	return nil
}

func (s *Server) openOutward() (*brokerLink, *yamux.Stream) {
	for deadline := time.Now().Add(workerTimeout); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		s.mu.Lock()
		to := s.brokered
		s.mu.Unlock()
		if to == nil {
			continue
		}
		if st, err := to.session.OpenStream(); err == nil {
			return to, st
		}
	}
	return nil, nil
}

var spliceBuffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// splice copies both ways until both have ended, and reports whether either failed. in is what the job sends.
func splice(job net.Conn, in io.Reader, other net.Conn) (broken bool) {
	sent := make(chan error)
	go func() {
		err := pass(other, in)
		if err != nil {
			_ = other.SetReadDeadline(time.Now())
		}
		closeWrite(other)
		sent <- err
	}()
	// The other side has finished; a job that keeps its own half open gets a moment, not for ever.
	grace := 5 * time.Second
	if broken = pass(job, other) != nil; broken {
		grace = 0
	}
	closeWrite(job)
	_ = errors.Join(job.SetReadDeadline(time.Now().Add(grace)), other.SetWriteDeadline(time.Now().Add(grace)))
	return <-sent != nil || broken
}

// pass hides the ends' own copying methods, which would use small buffers.
func pass(to io.Writer, from io.Reader) error {
	buf, _ := spliceBuffers.Get().(*[128 << 10]byte)
	defer spliceBuffers.Put(buf)
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, buf[:])
	return err
}

// closeWrite ends one direction, which is all that a yamux stream's Close does.
func closeWrite(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.CloseWrite()
	} else {
		conn.Close()
	}
}
