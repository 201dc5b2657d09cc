package egress

import (
	"net"
	"sync"
	"time"
)

const batchBytes = 256 << 10

var batches = sync.Pool{New: func() any { return new([batchBytes]byte) }}

// A batchingConn sends in the background, and joins what is written meanwhile
// into the next write. TLS writes 16 KiB at a time, and each write to a guest's
// stream costs several wake-ups. Nothing waits for a batch to fill.
type batchingConn struct {
	net.Conn

	mu      sync.Mutex
	changed sync.Cond
	pending *[batchBytes]byte // nil if nothing is
	filled  int
	sending bool
	err     error
}

func newBatchingConn(conn net.Conn) *batchingConn {
	c := &batchingConn{Conn: conn}
	c.changed.L = &c.mu
	return c
}

// Write waits only while a whole batch is pending. It reports the failure of an earlier write.
func (c *batchingConn) Write(p []byte) (written int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for written < len(p) && c.err == nil {
		if c.filled == batchBytes {
			c.changed.Wait()
			continue
		}
		if c.pending == nil {
			c.pending = batches.Get().(*[batchBytes]byte)
		}
		n := copy(c.pending[c.filled:], p[written:])
		c.filled, written = c.filled+n, written+n
		if !c.sending {
			c.sending = true
			go c.send() // flush waits for it
		}
	}
	return written, c.err
}

func (c *batchingConn) send() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.pending != nil && c.err == nil {
		batch, size := c.pending, c.filled
		c.pending, c.filled = nil, 0
		c.changed.Broadcast()
		c.mu.Unlock()
		_, err := c.Conn.Write(batch[:size])
		batches.Put(batch)
		c.mu.Lock()
		c.err = err
	}
	c.sending = false
	c.changed.Broadcast()
}

// flush returns once all that was written has been sent, or sending has failed.
func (c *batchingConn) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.sending {
		c.changed.Wait()
	}
}

func (c *batchingConn) Close() error {
	c.flush()
	return c.Conn.Close()
}

// SetWriteDeadline does nothing, since crypto/tls sets one as it closes, which
// would cut off the last batch. The limit on idleness bounds every write.
func (c *batchingConn) SetWriteDeadline(time.Time) error { return nil }
