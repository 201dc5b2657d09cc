package channel

import (
	"errors"
	"io"
	"sync"
)

// A Lane is one direction of bytes.
type Lane byte

// The lanes.
const (
	Input  Lane = iota // from the agent
	Stdout             // to the agent
	Stderr
	laneCount
)

const (
	// window is the credit that a want gives: no data frame starts this far past it.
	window   = 1 << 20
	maxChunk = 128 << 10
	// creditStep is how much a receiver consumes between two wants.
	creditStep = window / 4
	// chunkCost is counted for each frame that is queued, so that tiny ones are bounded too.
	chunkCost = 64
)

// chunks and frames are shared, so that a link that waits holds no buffer.
var (
	chunks = sync.Pool{New: func() any { return new([maxChunk]byte) }}
	frames = sync.Pool{New: func() any { return new([]byte) }}
)

// A lane is what a link has heard about one Lane.
type lane struct {
	// As the sender.
	hold   *Hold
	asked  bool
	first  int64 // the offset of the first want
	wanted int64 // of the latest

	// As the receiver.
	receiving bool
	inbox     []chunk
	queued    int
}

type chunk struct {
	offset int64
	data   []byte
	end    bool
}

// enqueue joins a small chunk to the one that it follows.
func (ln *lane) enqueue(c chunk) {
	ln.queued += len(c.data)
	if n := len(ln.inbox); n > 0 && !c.end && len(c.data) < 4096 {
		if last := &ln.inbox[n-1]; !last.end && last.offset+int64(len(last.data)) == c.offset {
			last.data = append(last.data, c.data...)
			return
		}
	}
	ln.queued += chunkCost
	ln.inbox = append(ln.inbox, c)
}

func (l *Link) handle(kind byte, id Lane, offset int64, data []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.heard = true
	switch {
	case kind == frameClose:
		return ErrClosed
	case id >= laneCount:
		return nil
	case offset < 0 || offset > 1<<62:
		return errBroken
	}
	ln := &l.lanes[id]
	switch kind {
	case frameWant:
		if !ln.asked {
			ln.asked, ln.first = true, offset
		}
		ln.wanted = offset
		if ln.hold != nil {
			ln.hold.move(offset)
		}
	case frameData, frameEnd:
		ln.enqueue(chunk{offset: offset, data: data, end: kind == frameEnd})
		if !ln.receiving || ln.queued > 2*window {
			return errBroken
		}
	}
	l.changed.notify()
	return nil
}

// await waits, with l.mu held around ready, until ready or the link's end.
func (l *Link) await(ready func() bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !ready() {
		if err := l.changed.wait(l.ctx, &l.mu); err != nil {
			return err
		}
	}
	return nil
}

// Send passes on the hold's spool from wherever the other end asks, as fast as
// that gives credit, and moves the hold along. It returns nil once it has sent the end.
func (l *Link) Send(id Lane, hold *Hold) error {
	ln := &l.lanes[id]
	var next int64
	if err := l.await(func() bool {
		if ln.asked {
			next, ln.hold = ln.first, hold
			hold.move(ln.wanted)
		}
		return ln.asked
	}); err != nil {
		return err
	}
	for {
		if err := l.await(func() bool { return next < ln.wanted+window }); err != nil {
			return err
		}
		if err := hold.spool.await(l.ctx, next); err != nil {
			return err
		}
		buf := chunks.Get().(*[maxChunk]byte)
		n, at, err := hold.spool.read(buf[:], next)
		if n > 0 {
			l.send(frameData, id, at, buf[:n])
		}
		chunks.Put(buf)
		if errors.Is(err, io.EOF) {
			l.send(frameEnd, id, at, nil)
			return nil
		}
		next = at + int64(n)
	}
}

// Receive writes a lane to sink from offset on, and returns nil at its end. A
// jump in the offsets means that the sender no longer had those bytes. Credit
// is given only as sink returns. It may be called once for each lane.
func (l *Link) Receive(id Lane, offset int64, sink io.WriterAt) error {
	ln := &l.lanes[id]
	l.mu.Lock()
	ln.receiving = true
	l.mu.Unlock()
	l.send(frameWant, id, offset, nil)
	for credited := offset; ; {
		var c chunk
		if err := l.await(func() bool {
			if len(ln.inbox) == 0 {
				return false
			}
			c, ln.inbox[0], ln.inbox = ln.inbox[0], chunk{}, ln.inbox[1:]
			ln.queued -= len(c.data) + chunkCost
			return true
		}); err != nil {
			return err
		}
		if _, err := sink.WriteAt(c.data, c.offset); err != nil || c.end {
			return err
		}
		if consumed := c.offset + int64(len(c.data)); consumed-credited >= creditStep {
			l.send(frameWant, id, consumed, nil)
			credited = consumed
		}
	}
}
