package server

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// halfOpenTimeout is how long a job may be silent once the other side has finished. A stream
// does not tell whether that side still reads, so this is what frees a connection that a job forgets.
const halfOpenTimeout = 5 * time.Second

// An end is one side of a splice: a connection, and what is to be passed on from it.
type end struct {
	conn net.Conn
	in   io.Reader
}

// splice copies both ways until both have ended, and reports whether either failed.
func splice(job, other end) (broken bool) {
	allow := func(d time.Duration) {
		deadline := time.Now().Add(d)
		_ = errors.Join(job.conn.SetReadDeadline(deadline), other.conn.SetWriteDeadline(deadline))
	}
	var halfOpen atomic.Bool
	sent := make(chan error)
	go func() {
		err := pass(other.conn, readerFunc(func(p []byte) (int, error) {
			n, err := job.in.Read(p)
			if n > 0 && halfOpen.Load() {
				allow(halfOpenTimeout)
			}
			return n, err
		}))
		if err != nil {
			_ = other.conn.SetReadDeadline(time.Now())
		}
		closeWrite(other.conn)
		sent <- err
	}()
	broken = pass(job.conn, other.in) != nil
	closeWrite(job.conn)
	if broken {
		allow(0)
	} else {
		halfOpen.Store(true)
		allow(halfOpenTimeout)
	}
	return <-sent != nil || broken
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

var spliceBuffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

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

// reset closes a connection so that its client sees an error, and not an empty reply.
func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	conn.Close()
}
