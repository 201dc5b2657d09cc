package duplex

import (
	"crypto/rand"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// closeTimeout is how long a Close tries to tell the guest.
const closeTimeout = 200 * time.Millisecond

// A dialled is the worker's end of a connection.
type dialled struct {
	id     id
	pipes  io.ReadWriteCloser
	out    writer
	in     *reader
	unread []byte
	opened bool

	// One answer to a probe may be on its way, and one more waiting for it.
	answering sync.Mutex
	waiting   atomic.Bool
}

// Dial starts a connection in place of any other, and takes over the pipes. It
// does no I/O itself; the worker must be the first to write.
func Dial(pipes io.ReadWriteCloser) io.ReadWriteCloser {
	d := &dialled{pipes: pipes, out: writer{w: pipes}}
	rand.Read(d.id[:])
	// What is left of the last connection's output is a job's to choose, but our id is not.
	d.in = newReader(pipes, append([]byte(magic), d.id[:]...))
	return d
}

func (d *dialled) Write(p []byte) (int, error) {
	if !d.opened {
		d.opened = true
		// The zeros complete a packet that the last worker left unfinished.
		if _, err := d.pipes.Write(make([]byte, maxPacket)); err != nil {
			return 0, err
		}
		if err := d.out.send(packet{id: d.id, kind: kindOpen}); err != nil {
			return 0, err
		}
	}
	return d.out.sendData(d.id, p)
}

func (d *dialled) Read(p []byte) (int, error) {
	for len(d.unread) == 0 {
		next, err := d.in.next()
		switch {
		case err != nil:
			return 0, err
		case next.kind == kindData:
			d.unread = next.payload
		case next.kind == kindClose:
			return 0, io.EOF
		case next.kind == kindProbe && d.waiting.CompareAndSwap(false, true):
			go d.answer() // reading must not wait for writing; this ends with the pipes at the latest
		}
	}
	n := copy(p, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}

// answer stops counting as waiting before it is sent, since the next probe can come before the send returns.
func (d *dialled) answer() {
	d.answering.Lock()
	defer d.answering.Unlock()
	d.waiting.Store(false)
	_ = d.out.send(packet{id: d.id, kind: kindAlive}) // Read reports a broken pipe
}

func (d *dialled) Close() error {
	stuck := time.AfterFunc(closeTimeout, func() { d.pipes.Close() })
	_ = d.out.send(packet{id: d.id, kind: kindClose}) // otherwise the guest's probe finds out
	if stuck.Stop() {
		return d.pipes.Close()
	}
	return nil
}
