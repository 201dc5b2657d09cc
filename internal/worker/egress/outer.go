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
		o.scope.record(p, err, traffic{})
		if _, denied := errors.AsType[*denial](err); !denied {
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
	reply, err := o.send(r, host)
	if err != nil {
		return nil, err
	}
	switch {
	case reply.StatusCode == http.StatusSwitchingProtocols:
		err = faultError("the origin switched protocols unasked")
	case reply.ContentLength > limit && r.Method != http.MethodHead:
		err = tooLarge
	}
	if err != nil {
		reply.Body.Close()
		return nil, err
	}
	reply.Body = &cappedBody{ReadCloser: reply.Body, left: limit, exceeded: func() error {
		o.scope.record(permit{}, tooLarge, traffic{})
		return tooLarge
	}}
	return reply, nil
}

func (o *outer) send(r *http.Request, host address.Host) (*http.Response, error) {
	credentials := o.scope.broker.credentials[host]
	if credentials == nil {
		return o.transport.RoundTrip(r)
	}
	secrets, carried, err := o.scope.authorize(r, host, credentials)
	if err != nil {
		return nil, err
	}
	masked := sync.OnceFunc(func() { o.scope.recordMasking(host) })
	guard := echoGuard{scope: o.scope, host: host, mask: mask.New(masked, secrets...)}
	send := func(r *http.Request) (*http.Response, error) { return guard.send(o.transport, r) }
	if len(carried) > 0 {
		return o.scope.sendWhileHeld(r, host, carried, send)
	}
	return send(r)
}

func hasBody(r *http.Request) bool { return r.Body != nil && r.Body != http.NoBody }

// A cappedBody fails once it would pass its limit. Its errors are sanitized.
type cappedBody struct {
	io.ReadCloser
	left     int64
	exceeded func() error
	err      error
}

func (b *cappedBody) Read(p []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	n, err := b.ReadCloser.Read(p)
	switch {
	case int64(n) > b.left:
		n, err = int(b.left), b.exceeded()
	case err != nil && err != io.EOF: //nolint:errorlint // a wrapped one is a broken connection, and may quote a secret
		err = sanitize(err)
	}
	b.left, b.err = b.left-int64(n), err
	return n, err
}
