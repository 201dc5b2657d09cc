package mask

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"slices"
)

const (
	gzipFirstByte = 0x1f
	// inflateBytes is the most that compress/flate decodes ahead, so one read takes all of it.
	inflateBytes = 32 << 10
	maxHeldBytes = 4 << 20
)

// ErrUncheckable says that a compressed file could not be searched within the limits on memory and work.
var ErrUncheckable = errors.New("the reply is a compressed file that cannot be searched for secrets")

// SearchGzip yields the bytes of src unchanged. If they are a gzip file, it yields
// them only as what they expand to proves free of secrets, and else fails with
// ErrCompressed: such a file cannot be masked. It expands at most limit bytes.
func (m *Mask) SearchGzip(src io.Reader, limit int64) io.Reader {
	return &gzipSearch{mask: m, src: recorder{in: bufio.NewReaderSize(src, inflateBytes)}, left: limit}
}

type gzipSearch struct {
	mask *Mask
	src  recorder
	left int64

	plain   *gzip.Reader
	window  []byte // the end of what was expanded, if it may begin a secret
	cleared bytes.Buffer
	// over says that there is nothing more to expand, and the rest passes as it is.
	over bool
	err  error
}

func (g *gzipSearch) Read(p []byte) (int, error) {
	for g.cleared.Len() == 0 {
		if g.err != nil {
			return 0, g.err
		}
		if g.over {
			return g.src.in.Read(p)
		}
		g.err = g.advance()
	}
	return g.cleared.Read(p)
}

// advance expands and searches the next stretch.
func (g *gzipSearch) advance() error {
	err := g.expand()
	for range g.mask.matches(g.window) {
		return ErrCompressed
	}
	switch {
	case g.src.err != nil:
		return g.src.err
	case g.left < 0:
		return ErrUncheckable
	}
	// An error is the file's end, or damage that no client can read past either.
	g.over = err != nil
	g.window = slices.Delete(g.window, 0, len(g.window)-g.mask.undecided(g.window))
	if g.over || len(g.window) == 0 {
		g.cleared.Write(g.src.held)
		g.src.held = g.src.held[:0]
	}
	return nil
}

func (g *gzipSearch) expand() (err error) {
	if g.plain == nil {
		first, err := g.src.in.Peek(1)
		if err != nil {
			return g.src.note(err)
		}
		if first[0] != gzipFirstByte {
			return gzip.ErrHeader
		}
		if g.plain, err = gzip.NewReader(&g.src); err != nil {
			return err
		}
	}
	start := len(g.window)
	g.window = slices.Grow(g.window, inflateBytes)
	n, err := g.plain.Read(g.window[start : start+inflateBytes])
	g.window, g.left = g.window[:start+n], g.left-int64(n)
	return err
}

// A recorder keeps what is read through it. Given an io.ByteReader, compress/gzip reads no further than it must.
type recorder struct {
	in   *bufio.Reader
	held []byte
	err  error // any but the end
}

func (r *recorder) Read(p []byte) (int, error) {
	n, err := r.in.Read(p)
	r.held = append(r.held, p[:n]...)
	return n, r.note(err)
}

func (r *recorder) ReadByte() (byte, error) {
	b, err := r.in.ReadByte()
	if err == nil {
		r.held = append(r.held, b)
	}
	return b, r.note(err)
}

func (r *recorder) note(err error) error {
	if len(r.held) > maxHeldBytes {
		err = ErrUncheckable
	}
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped one is a broken connection
		r.err = err
	}
	return err
}
