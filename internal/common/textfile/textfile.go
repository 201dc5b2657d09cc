// Package textfile reads text as editors and shells on any system save it.
package textfile

import (
	"bufio"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader returns r as UTF-8. It drops a byte-order mark, and converts UTF-16
// that starts with one. All else passes unchanged, invalid UTF-8 included.
//
// It never waits for input beyond the end of a line, so r may be a pipe whose
// writer expects an answer to each.
func NewReader(r io.Reader) io.Reader { return &reader{raw: bufio.NewReader(r)} }

type reader struct {
	raw  *bufio.Reader
	text io.Reader // nil until the first Read
}

func (r *reader) Read(p []byte) (int, error) {
	if r.text == nil {
		r.text = decoded(r.raw)
	}
	return r.text.Read(p)
}

func decoded(raw *bufio.Reader) io.Reader {
	// Each further byte is asked for only while the start could still be a mark.
	for n := 1; ; n++ {
		start, err := raw.Peek(n)
		if err != nil { // Peek has consumed the error, and a terminal's end of input comes only once
			return io.MultiReader(io.LimitReader(raw, int64(len(start))), failed{err})
		}
		switch string(start) {
		case "\xef", "\xef\xbb", "\xff", "\xfe":
		case "\xef\xbb\xbf":
			_, _ = raw.Discard(n) // they are buffered
			return raw
		case "\xff\xfe", "\xfe\xff":
			return transform.NewReader(raw, unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM).NewDecoder())
		default:
			return raw
		}
	}
}

type failed struct{ err error }

func (f failed) Read([]byte) (int, error) { return 0, f.err }
