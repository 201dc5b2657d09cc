// Package tunnel carries opaque bytes between a sandbox and an origin, and holds
// TLS, and HTTP on port 80, to the host that was asked for. It is given two
// connections and a host, so no secret is within its reach.
package tunnel

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

// A Client is the sandbox's end of a tunnel. Its Close ends only what is sent to it.
type Client interface {
	net.Conn
	// Interrupt fails all reads and writes, now and later, and tells the sandbox nothing.
	Interrupt()
}

// A refusalError says why a client's bytes were kept from the origin.
type refusalError string

func (r refusalError) Error() string { return string(r) }

// The refusals.
const (
	ErrServerName = refusalError("the TLS server name is missing or is not the host that was asked for")
	ErrHello      = refusalError("the TLS ClientHello is malformed, too large or too slow, so its server name cannot be checked")
	ErrHostHeader = refusalError("the request names another host than the one that was connected to")
	ErrRequest    = refusalError("the HTTP request is malformed or its header is over 64 KiB, so its host cannot be checked")
	ErrPlainHTTP  = refusalError("this host is under package rules, so it takes no plain HTTP on any port; use an https:// URL")
)

// Rules say what a client may send.
type Rules struct {
	Host address.Host
	// Handshake is the time within which a ClientHello, once begun, must arrive.
	Handshake   time.Duration
	NoPlainHTTP bool
}

func (r Rules) relay(origin, client net.Conn) error {
	checked := newGate(client, r.Host, r.Handshake)
	switch {
	case r.NoPlainHTTP:
		return relayUnlessHTTP(origin, bufio.NewReader(checked))
	case r.Host.Port == address.HTTP:
		return relayRequests(origin, bufio.NewReader(checked), r.Host)
	}
	return relay(origin, checked)
}

type buffer [256 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// Run relays until both sides have finished, either fails, or ctx ends, and closes origin.
//
// The error is a refusal or nil: a broken connection is the two ends' business.
// A refusal leaves client open, so that the caller can record it first.
func Run(ctx context.Context, client Client, origin net.Conn, rules Rules) error {
	defer origin.Close()
	abort := func() {
		client.Interrupt()
		origin.Close()
	}
	defer context.AfterFunc(ctx, abort)()

	var download conc.WaitGroup
	download.Go(func() {
		if relay(client, origin) != nil || client.Close() != nil {
			abort()
		}
	})
	err := rules.relay(origin, client)
	if err != nil || closeWrite(origin) != nil {
		abort()
	}
	download.Wait()
	if _, refused := errors.AsType[refusalError](err); refused {
		return err
	}
	return nil
}

func relay(dst io.Writer, src io.Reader) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	// The wrappers hide ReadFrom and WriteTo, which would bring a small buffer of their own.
	_, err := io.CopyBuffer(struct{ io.Writer }{dst}, struct{ io.Reader }{src}, buf[:])
	return err
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
