package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/internal/worker/egress/tunnel"
)

// fatalAlert is a TLS record for internal_error. crypto/tls has no way to send one, and
// this one is not encrypted, so a client fails on it whether or not it can read it.
const fatalAlert = "\x15\x03\x03\x00\x02\x02\x50"

// The bounds on HTTP/2. A window is how much the worker holds that the other side has not taken yet.
const (
	maxStreams       = 100 // on one connection of the sandbox
	maxFrameBytes    = 64 << 10
	connectionWindow = 1 << 20
	uploadWindow     = 256 << 10 // below that of the connection, so that one stalled upload does not stop the others
	replyWindow      = 1 << 20
)

// inspect stands in for a host: it ends the client's TLS and serves its requests
// until the connection closes. An error means that it broke off before a request.
func (s *Scope) inspect(ctx context.Context, c *client, p permit) error {
	batching := newBatchingConn(c)
	defer batching.flush()
	conn, err := s.handshake(c, batching, p.host)
	if err != nil {
		return err
	}
	handler := &inner{scope: s, host: p.host, downloadOnly: p.downloadOnly, drop: c.Interrupt, breakOff: func() {
		_, _ = io.WriteString(batching, fatalAlert) // a client that has gone needs no telling
		batching.flush()
		c.Interrupt()
	}}
	if parsed := serveConn(ctx, conn, handler, s.broker.limits); !parsed {
		return deny(p.host, ruleHTTPSOnly, "this host is inspected, so it takes only well-formed HTTP/1.1 and HTTP/2 requests")
	}
	return nil
}

// serveConn returns once conn and its requests have ended. It reports false if the last bytes made no request.
func serveConn(ctx context.Context, conn *tls.Conn, handler http.Handler, limits Limits) (parsed bool) {
	var unparsed atomic.Bool
	var handling sync.RWMutex // a WebSocket's handler, or those of HTTP/2, can outlast the server's hold on conn
	isHTTP1 := conn.ConnectionState().NegotiatedProtocol != "h2"
	listener := &soleListener{conn: conn, done: make(chan struct{})}
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handling.RLock()
			defer handling.RUnlock()
			unparsed.Store(false)
			handler.ServeHTTP(w, r)
		}),
		BaseContext:                  func(net.Listener) context.Context { return ctx },
		MaxHeaderBytes:               limits.HeaderBytes,
		ReadHeaderTimeout:            limits.Handshake,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     silent,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: maxFrameBytes,
			MaxReceiveBufferPerConnection: connectionWindow, MaxReceiveBufferPerStream: uploadWindow,
		},
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateActive && isHTTP1 {
				unparsed.Store(true)
			}
			if state == http.StateClosed || state == http.StateHijacked {
				close(listener.done)
			}
		},
	}
	_ = server.Serve(listener) // always the listener's end
	handling.Lock()
	defer handling.Unlock()
	return !unparsed.Load()
}

func (s *Scope) handshake(c *client, over net.Conn, host address.Host) (*tls.Conn, error) {
	ca, err := s.authority()
	if err != nil {
		return nil, err
	}
	conn := tls.Server(over, &tls.Config{
		NextProtos:                  []string{"h2", "http/1.1"},
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if host.IsServerName(hello.ServerName) {
				return ca.Leaf(host, time.Now())
			}
			c.Interrupt() // or an alert would reach the client before the denial is recorded
			return nil, tunnel.ErrServerName
		},
	})
	_ = c.SetDeadline(time.Now().Add(s.broker.limits.Handshake))
	err = conn.Handshake()
	_ = c.SetDeadline(time.Time{})
	if errors.Is(err, tunnel.ErrServerName) {
		return nil, deny(host, ruleServerName, err.Error())
	}
	if record, ok := errors.AsType[tls.RecordHeaderError](err); ok && record.Conn != nil {
		return nil, deny(host, ruleHTTPSOnly, "this host is inspected, so it can be reached only over HTTPS")
	}
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		return nil, deny(host, ruleInspection, "this host is inspected, and the client rejected the broker's certificate").
			withRetry("once the client trusts the certificates in $SSL_CERT_FILE")
	}
	if err != nil {
		return nil, errHandshake
	}
	return conn, nil
}

// A soleListener hands an http.Server one connection, and fails once that is done with.
type soleListener struct {
	conn     net.Conn
	accepted bool
	done     chan struct{}
}

func (l *soleListener) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return l.conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *soleListener) Addr() net.Addr { return l.conn.LocalAddr() }
func (l *soleListener) Close() error   { return nil }
