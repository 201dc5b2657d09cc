package egress

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// A client is the sandbox's end of one connection. It counts bytes, and can be stopped for good.
type client struct {
	net.Conn
	early          []byte // read along with the CONNECT request
	sent, received atomic.Int64

	mu          sync.Mutex // orders changes of deadline against Interrupt
	interrupted atomic.Bool
}

func (c *client) Read(p []byte) (n int, err error) {
	switch {
	case c.interrupted.Load(): // a stream heeds its deadline only when it has to wait
		return 0, os.ErrDeadlineExceeded
	case len(c.early) > 0:
		n = copy(p, c.early)
		c.early = c.early[n:]
	default:
		n, err = c.Conn.Read(p)
	}
	c.sent.Add(int64(n))
	// net/http interrupts a read after every request. crypto/tls survives that
	// only if the error calls itself temporary, which a stream's does not.
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		err = os.ErrDeadlineExceeded
	}
	return n, err
}

func (c *client) Write(p []byte) (int, error) {
	if c.interrupted.Load() {
		return 0, os.ErrDeadlineExceeded
	}
	n, err := c.Conn.Write(p)
	c.received.Add(int64(n))
	return n, err
}

// Interrupt fails all reads and writes, whatever deadline is set later.
func (c *client) Interrupt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interrupted.Store(true)
	_ = c.Conn.SetDeadline(time.Unix(1, 0))
}

func (c *client) SetDeadline(t time.Time) error      { return c.set(c.Conn.SetDeadline, t) }
func (c *client) SetReadDeadline(t time.Time) error  { return c.set(c.Conn.SetReadDeadline, t) }
func (c *client) SetWriteDeadline(t time.Time) error { return c.set(c.Conn.SetWriteDeadline, t) }

func (c *client) set(deadline func(time.Time) error, t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.interrupted.Load() {
		return os.ErrDeadlineExceeded
	}
	return deadline(t)
}

func (c *client) traffic() traffic { return traffic{c.sent.Load(), c.received.Load()} }

// awaitIdle returns when no byte has moved either way for limit, or ctx ends.
// It samples the counters, so moving a chunk costs no timer.
func (c *client) awaitIdle(ctx context.Context, limit time.Duration) {
	ticker := time.NewTicker(max(limit/8, time.Millisecond))
	defer ticker.Stop()
	seen, since := c.traffic(), time.Now()
	for time.Since(since) < limit {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if moved := c.traffic(); moved != seen {
			seen, since = moved, time.Now()
		}
	}
}
