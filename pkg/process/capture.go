package process

import (
	"errors"
	"math"
	"slices"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var errOffset = errors.New("the output offset is out of range")

// A Capture keeps the beginning and the end of a stream. It allocates only as
// it fills, and is not safe for concurrent use.
type Capture struct {
	headLimit int
	head      []byte // the stream's first bytes
	tail      ring   // its last bytes, none of which are in head
	size      int64
}

// NewCapture returns a Capture that keeps at most limit bytes.
func NewCapture(limit int) *Capture {
	limit = max(limit, 0)
	return &Capture{headLimit: limit / 2, tail: ring{limit: limit - limit/2}}
}

// Size returns the length of the stream so far, dropped bytes included.
func (c *Capture) Size() int64 { return c.size }

// WriteAt adds the part of p that lies past Size. The bytes that it jumps over
// count as dropped. It fails only for an offset that no stream can have.
func (c *Capture) WriteAt(p []byte, offset int64) (int, error) {
	if offset < 0 || offset > math.MaxInt64-int64(len(p)) {
		return 0, errOffset
	}
	end := offset + int64(len(p))
	if len(p) == 0 || end <= c.size {
		return len(p), nil
	}
	fresh := p[max(c.size-offset, 0):]
	switch {
	case offset > c.size:
		c.tail.reset()
	case c.size == int64(len(c.head)):
		n := min(len(fresh), c.headLimit-len(c.head))
		c.head, fresh = append(c.head, fresh[:n]...), fresh[n:]
	}
	c.tail.write(fresh)
	c.size = end
	return len(p), nil
}

// Next fills p with the first kept bytes at or after offset, stopping at a gap.
// It returns how many there are and where in the stream they start.
func (c *Capture) Next(p []byte, offset int64) (n int, at int64) {
	if offset < int64(len(c.head)) {
		return copy(p, c.head[offset:]), offset
	}
	tailStart := c.size - int64(len(c.tail.data))
	at = min(max(offset, tailStart), c.size)
	return c.tail.read(p, int(at-tailStart)), at
}

// Output returns a copy of what is kept, or nil for an empty stream. If nothing
// was dropped, all is in Head. Otherwise the gap is widened to split no character.
func (c *Capture) Output() *wire.Output {
	if c.size == 0 {
		return nil
	}
	tail := make([]byte, len(c.tail.data))
	c.tail.read(tail, 0)
	if int64(len(c.head)+len(tail)) == c.size {
		return &wire.Output{Head: slices.Concat(c.head, tail)}
	}
	head, tail := slices.Clone(display.TrimSplitEnd(c.head)), display.TrimSplitStart(tail)
	return &wire.Output{Head: head, Dropped: c.size - int64(len(head)+len(tail)), Tail: tail}
}

// A ring holds the last bytes written to it, up to limit.
type ring struct {
	limit  int
	data   []byte
	oldest int // an index into data; zero until the ring is full
}

func (r *ring) reset() { r.data, r.oldest = r.data[:0], 0 }

func (r *ring) write(p []byte) {
	p = p[max(len(p)-r.limit, 0):]
	n := min(len(p), r.limit-len(r.data))
	r.data, p = append(r.data, p[:n]...), p[n:]
	for len(p) > 0 {
		n = copy(r.data[r.oldest:], p)
		r.oldest, p = (r.oldest+n)%r.limit, p[n:]
	}
}

// read copies to p what follows the oldest skip bytes.
func (r *ring) read(p []byte, skip int) int {
	older, newer := r.data[r.oldest:], r.data[:r.oldest]
	if skip >= len(older) {
		return copy(p, newer[skip-len(older):])
	}
	n := copy(p, older[skip:])
	return n + copy(p[n:], newer)
}
