// Package mask hides secrets in what an origin sends back. Each becomes as many
// asterisks as it had bytes, so lengths and offsets stay true.
package mask

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
)

// A Mask knows the spellings of some secrets. It is safe for concurrent use.
type Mask struct {
	forms [][]byte
}

// New returns a Mask for the secrets and their common encodings.
func New(secrets ...string) *Mask {
	var all []string
	for _, secret := range secrets {
		all = append(all, spellings(secret)...)
	}
	slices.Sort(all)
	m := new(Mask)
	for _, form := range slices.Compact(all) {
		if form != "" {
			m.forms = append(m.forms, []byte(form))
		}
	}
	return m
}

// Header masks the values of h in place, and removes a field whose name holds a secret.
func (m *Mask) Header(h http.Header) {
	for name, values := range h {
		// Names arrive with their case changed.
		lower := []byte(strings.ToLower(name))
		if slices.ContainsFunc(m.forms, func(form []byte) bool { return bytes.Contains(lower, bytes.ToLower(form)) }) {
			delete(h, name)
		}
		for i, value := range values {
			masked := []byte(value)
			m.cover(masked, []byte(value))
			values[i] = string(masked)
		}
	}
}

// cover stars out of masked each place where plain holds a secret. Searching
// the one and writing the other finds secrets that overlap.
func (m *Mask) cover(masked, plain []byte) {
	for _, form := range m.forms {
		for at := 0; ; at++ {
			i := bytes.Index(plain[at:], form)
			if i < 0 {
				break
			}
			at += i
			for j := range form {
				masked[at+j] = '*'
			}
		}
	}
}

// undecided returns the length of the longest end of plain that more bytes could make a secret.
func (m *Mask) undecided(plain []byte) (longest int) {
	for _, form := range m.forms {
		for n := min(len(form)-1, len(plain)); n > longest; n-- {
			if bytes.HasPrefix(form, plain[len(plain)-n:]) {
				longest = n
			}
		}
	}
	return longest
}

// Reader masks a stream. It holds back only bytes that may be the start of a
// secret, and drops those if src fails.
func (m *Mask) Reader(src io.Reader) io.Reader {
	return &reader{mask: m, src: src}
}

type reader struct {
	mask *Mask
	src  io.Reader
	err  error

	plain, masked []byte // the same stretch of the stream, twice
	next, ready   int    // masked[next:ready] may be yielded
}

func (r *reader) Read(p []byte) (int, error) {
	for r.next == r.ready && len(p) > 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.fill(p)
	}
	n := copy(p, r.masked[r.next:r.ready])
	r.next += n
	return n, nil
}

func (r *reader) fill(scratch []byte) {
	n, err := r.src.Read(scratch)
	r.plain = append(slices.Delete(r.plain, 0, r.ready), scratch[:n]...)
	r.masked = append(slices.Delete(r.masked, 0, r.ready), scratch[:n]...)
	clear(scratch[:n])
	r.mask.cover(r.masked, r.plain)
	r.next, r.ready, r.err = 0, len(r.plain), err
	if err != io.EOF {
		r.ready -= r.mask.undecided(r.plain)
	}
}
