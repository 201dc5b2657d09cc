// Package tunnel carries opaque bytes between a sandbox and an origin, and holds
// TLS to the host that was asked for. It is given two connections and a host, so
// no secret is within its reach.
package tunnel

import (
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

// The refusals.
var (
	ErrServerName = errors.New("the TLS server name is missing or is not the host that was asked for")
	ErrHello      = errors.New("the TLS ClientHello is malformed, too large or too slow, so its server name cannot be checked")
)

type buffer [256 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// Run relays until both sides have finished, either fails, or ctx ends, and
// closes origin. A ClientHello, once begun, must arrive within the handshake time.
//
// The error is a refusal or nil: a broken connection is the two ends' business.
// A refusal leaves client open, so that the caller can record it first.
func Run(ctx context.Context, client Client, origin net.Conn, host address.Host, handshake time.Duration) error {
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
	err := relay(origin, newGate(client, host, handshake))
	if err != nil || closeWrite(origin) != nil {
		abort()
	}
	download.Wait()
	if errors.Is(err, ErrServerName) || errors.Is(err, ErrHello) {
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
