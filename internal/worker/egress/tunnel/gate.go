package tunnel

import (
	"bytes"
	"io"
	"math"
	"net"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

const (
	// A server may ask for a second hello, once (RFC 8446, section 4.1.4).
	maxHellos = 2
	// retryWindow is how far behind the first it is looked for: past any early data.
	retryWindow = 256 << 10
)

// A gate reads what a client sends, and yields a ClientHello only when it has
// seen all of it and the server name is right.
type gate struct {
	conn      net.Conn
	host      address.Host
	handshake time.Duration

	src     io.Reader // conn, behind any bytes that were put back
	cleared []byte    // a hello that passed and is still to be yielded
	opened  bool
	hellos  int
	watch   int64  // how many more bytes to search for a hello
	tail    []byte // the last few that were searched
}

func newGate(conn net.Conn, host address.Host, handshake time.Duration) *gate {
	g := &gate{conn: conn, host: host, handshake: handshake, src: conn}
	// Elsewhere a late hello is STARTTLS, whose clients often send no name.
	if host.Port == address.HTTPS {
		g.watch = math.MaxInt64
	}
	return g
}

// Read needs a buffer of at least signatureBytes.
func (g *gate) Read(p []byte) (int, error) {
	if len(g.cleared) > 0 {
		n := copy(p, g.cleared)
		g.cleared = g.cleared[n:]
		return n, nil
	}
	n, err := g.src.Read(p)
	if n == 0 {
		return 0, err
	}
	if !g.opened {
		g.opened = true
		if isRecordType(p[0]) {
			return 0, g.open(p, n)
		}
	}
	if g.watch <= 0 {
		return n, err
	}
	g.watch -= int64(n)
	switch at, found := g.search(p[:n]); {
	case !found:
		return n, err
	case at < 0:
		return 0, ErrHello // it was slipped in a few bytes at a time
	default:
		return at, g.check(p[at:n])
	}
}

// open judges a connection whose first n bytes, in p, may be a TLS record. If so
// it must be the hello, since servers skip some other records that come before one.
func (g *gate) open(p []byte, n int) error {
	if n <= recordHeaderBytes {
		done := g.limitReads()
		more, err := io.ReadAtLeast(g.src, p[n:], recordHeaderBytes+1-n)
		done()
		if err != nil {
			return ErrHello
		}
		n += more
	}
	// Some servers take any record version, so the first byte of the payload counts too.
	if g.host.Port == address.HTTPS || p[1] == versionMajor || p[recordHeaderBytes] == typeClientHello {
		return g.check(p[:n])
	}
	g.putBack(p[:n])
	return nil
}

// check reads the rest of the hello that begins with start, and clears it or refuses.
func (g *gate) check(start []byte) error {
	g.hellos++
	if g.hellos > maxHellos {
		return ErrHello
	}
	g.putBack(start)
	defer g.limitReads()()
	records, name, err := readHello(g.src)
	if err != nil {
		return err
	}
	if !g.host.IsServerName(name) {
		return ErrServerName
	}
	g.cleared, g.tail, g.watch = records, nil, max(g.watch, retryWindow)
	if g.hellos == 1 && g.watch == math.MaxInt64 {
		g.watch = retryWindow // TLS from the first byte: the rest is ciphertext
	}
	return nil
}

// search finds where a hello starts in chunk. That is negative if it began in an earlier one.
func (g *gate) search(chunk []byte) (at int, found bool) {
	before := len(g.tail)
	g.tail = append(g.tail, chunk[:min(len(chunk), signatureBytes)]...)
	if i := indexHello(g.tail); i >= 0 {
		return i - before, true
	}
	last := g.tail
	if len(chunk) > signatureBytes {
		last = chunk
	}
	g.tail = append(g.tail[:0], last[max(0, len(last)-signatureBytes):]...)
	at = indexHello(chunk)
	return at, at >= 0
}

func (g *gate) putBack(p []byte) {
	g.src = io.MultiReader(bytes.NewReader(bytes.Clone(p)), g.src)
}

// limitReads holds reads to the handshake time until done is called.
func (g *gate) limitReads() (done func()) {
	_ = g.conn.SetReadDeadline(time.Now().Add(g.handshake))
	return func() { _ = g.conn.SetReadDeadline(time.Time{}) }
}
