package mask

import (
	"errors"
	"io"
	"math"
	"slices"
)

// Reader masks a stream, or fails with ErrShort. It holds back only bytes that
// may be the start of a secret, and drops those if src fails.
func (m *Mask) Reader(src io.Reader) io.Reader {
	return &reader{mask: m, src: src, to: math.MaxInt64}
}

// Part is Reader for length bytes of src after the first skip. The rest is only looked at.
func (m *Mask) Part(src io.Reader, skip, length int64) io.Reader {
	return &reader{mask: m, src: src, from: skip, to: skip + length}
}

type reader struct {
	mask *Mask
	src  io.Reader
	err  error

	plain, masked []byte // the same stretch of the stream, twice
	from, to      int64  // the part to yield, counted from the start of that stretch
	decided       int    // the bytes of it that no later ones can change
	ready         []byte
}

func (r *reader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && len(p) > 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.fill(p)
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	return n, nil
}

func (r *reader) fill(scratch []byte) {
	n, err := r.src.Read(scratch)
	r.plain = append(slices.Delete(r.plain, 0, r.decided), scratch[:n]...)
	r.masked = append(slices.Delete(r.masked, 0, r.decided), scratch[:n]...)
	r.from, r.to = r.from-int64(r.decided), r.to-int64(r.decided)
	clear(scratch[:n])
	if r.err = r.mask.cover(r.masked, r.plain, r.from, r.to); r.err != nil {
		return
	}
	r.decided, r.err = len(r.plain), err
	if !errors.Is(err, io.EOF) {
		r.decided -= r.mask.undecided(r.plain)
	}
	within := func(offset int64) int64 { return min(max(offset, 0), int64(r.decided)) }
	r.ready = r.masked[within(r.from):within(r.to)]
}
