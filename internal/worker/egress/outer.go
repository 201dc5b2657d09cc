package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/internal/worker/egress/mask"
)

const (
	maxIdleOuter  = 32
	outerIdleTime = 90 * time.Second
)

// outer is the leg of the inspected lane that faces origins. It is the only code
// that holds a secret: what it returns is already masked, so a Filter sees none.
type outer struct {
	scope     *Scope
	transport *http.Transport
	requests  atomic.Int64 // of the sandbox, under way
}

func newOuter(s *Scope) *outer {
	guardStandardLog()
	b := s.broker
	dial := func(ctx context.Context, _, target string) (net.Conn, error) {
		p, err := s.permitFor(target)
		if err != nil {
			return nil, err
		}
		return b.dialer.dial(ctx, p)
	}
	return &outer{scope: s, transport: &http.Transport{
		DialContext:            dial,
		TLSClientConfig:        &tls.Config{RootCAs: b.dialer.roots()},
		TLSHandshakeTimeout:    b.limits.Handshake,
		ResponseHeaderTimeout:  b.limits.Idle,
		MaxResponseHeaderBytes: int64(b.limits.HeaderBytes),
		MaxConnsPerHost:        2 * b.limits.Connections, // a Filter may hold one reply while it asks for another
		MaxIdleConns:           maxIdleOuter,
		MaxIdleConnsPerHost:    maxIdleOuter,
		IdleConnTimeout:        min(b.limits.Idle, outerIdleTime),
		DisableCompression:     true,
		ForceAttemptHTTP2:      true,
		HTTP2:                  &http.HTTP2Config{MaxReadFrameSize: maxFrameBytes, MaxReceiveBufferPerStream: replyWindow},
	}}
}

func (s *Scope) permitFor(target string) (permit, error) {
	host, err := address.Parse(target)
	if err != nil {
		return permit{}, deny(host, ruleMalformed, "the URL's host is invalid: "+err.Error())
	}
	return s.decide(host)
}

// RoundTrip records a denial and returns it as a reply. An error means that the origin could not be reached.
func (o *outer) RoundTrip(r *http.Request) (*http.Response, error) {
	var reply *http.Response
	p, err := o.scope.permitFor(r.URL.Host)
	if err == nil {
		reply, err = o.exchange(r, p.host)
	}
	if err != nil {
		if r.Body != nil {
			r.Body.Close()
		}
		err = sanitize(err)
		_, denied := errors.AsType[*denial](err)
		if !denied && r.Context().Err() != nil {
			err = errCancelled // whatever broke as the client left
		}
		o.scope.record(p, err, traffic{})
		if !denied {
			return nil, err
		}
		reply = answer(p.host, err)
	}
	reply.Request = r // not the copy that holds the secret
	return reply, nil
}

func (o *outer) exchange(r *http.Request, host address.Host) (*http.Response, error) {
	if r.URL.Scheme != "https" {
		return nil, deny(host, ruleHTTPSOnly, "only HTTPS leaves the sandbox")
	}
	limit := o.scope.broker.limits.BodyBytes
	tooLarge := deny(host, ruleBodyBytes, fmt.Sprintf("a body to or from an inspected host may have at most %d bytes", limit))
	if r.ContentLength > limit {
		return nil, tooLarge.withStatus(http.StatusRequestEntityTooLarge)
	}

	r = r.Clone(r.Context())
	r.URL.Host, r.Host = host.String(), host.String()
	if r.Header == nil {
		r.Header = http.Header{}
	}
	if _, ok := r.Header["User-Agent"]; !ok {
		r.Header.Set("User-Agent", "") // or net/http would add its own
	}
	if hasBody(r) {
		r.Body = &cappedBody{ReadCloser: r.Body, left: limit, exceeded: func() error { return tooLarge }}
	}
	reply, toOrigin, err := o.send(r, host)
	if err != nil {
		return nil, err
	}
	if reply.ContentLength > limit && r.Method != http.MethodHead {
		reply.Body.Close()
		return nil, tooLarge
	}
	exceeded := func() error {
		o.scope.record(permit{}, tooLarge, traffic{})
		return tooLarge
	}
	reply.Body = &cappedBody{ReadCloser: reply.Body, left: limit, exceeded: exceeded}
	if toOrigin != nil {
		reply.Body = socket{reply.Body, &cappedWriter{Writer: toOrigin, left: limit, exceeded: exceeded}}
	}
	return reply, nil
}

// send adds any credential, and masks the reply. If that opens a WebSocket, toOrigin is its other direction.
func (o *outer) send(r *http.Request, host address.Host) (reply *http.Response, toOrigin io.Writer, err error) {
	var next http.RoundTripper = roundTripFunc(func(r *http.Request) (*http.Response, error) {
		reply, err := o.transport.RoundTrip(r)
		if err != nil || reply.StatusCode != http.StatusSwitchingProtocols {
			return reply, err
		}
		conn, writable := reply.Body.(io.ReadWriteCloser)
		if !writable || !namesWebSocket(r.Header) || !namesWebSocket(reply.Header) {
			reply.Body.Close()
			return nil, faultError("the origin switched protocols unasked")
		}
		context.AfterFunc(r.Context(), func() { conn.Close() }) // the transport has let go of it
		toOrigin = conn
		return reply, nil
	})
	var carried []Credential
	if credentials := o.scope.broker.credentials[host]; credentials != nil {
		var secrets []mask.Secret
		if secrets, carried, err = o.scope.authorize(r, host, credentials); err != nil {
			return nil, nil, err
		}
		masked := sync.OnceFunc(func() { o.scope.recordMasking(host) })
		next = echoGuard{scope: o.scope, host: host, mask: mask.New(masked, secrets...), next: next}
	}
	watch := watch{scope: o.scope, host: host, carried: carried, twoWay: namesWebSocket(r.Header) || isGRPC(r.Header)}
	reply, err = watch.send(next, r)
	return reply, toOrigin, err
}

// A socket is the body of a reply that opens a WebSocket.
type socket struct {
	io.ReadCloser
	io.Writer
}

func hasBody(r *http.Request) bool { return r.Body != nil && r.Body != http.NoBody }
