package mcp

import (
	"bytes"
	"slices"
	"unicode/utf8"

	"github.com/sandyard-project/sandyard/internal/common/display"
)

// maxCountedBytes is how much of a file is read only to count its lines.
const maxCountedBytes = 1 << 20

// A scan keeps what a model may be shown of a file that streams past: its two ends, a range of lines, or all of an image.
type scan struct {
	head, tail []byte
	size       int64
	lines      window
	// onlyLines says that the rest of the file is not needed once lines is full.
	onlyLines bool
	// stop is called once the rest is of no use. Nothing changes after that.
	stop            func()
	stopped, binary bool
}

func (s *scan) Write(p []byte) (int, error) {
	if s.stopped || len(p) == 0 {
		return len(p), nil
	}
	first := p[0]
	if s.size > 0 {
		first = s.head[0]
	}
	room := maxFileBytes
	if first == 0x89 || first == 0xff { // as a PNG and a JPEG begin, and no UTF-8 does
		room = maxImageBytes
	}
	n := min(len(p), room-len(s.head))
	s.head, s.size = append(s.head, p[:n]...), s.size+int64(len(p))
	s.lines.add(p)
	if n == len(p) {
		return n, nil
	}
	s.binary = len(s.tail) == 0 && !isText(display.TrimSplitEnd(s.head[:maxFileBytes/2]))
	s.tail = append(s.tail, p[max(n, len(p)-maxFileBytes):]...)
	s.tail = s.tail[:copy(s.tail, s.tail[max(0, len(s.tail)-maxFileBytes):])]
	if s.binary || s.onlyLines && s.lines.next > 0 && s.size > maxCountedBytes {
		s.stopped = true
		s.stop()
	}
	return len(p), nil
}

func (s *scan) ends() excerpt {
	kept := slices.Concat(s.head, s.tail)
	return excerptOf(kept, s.size-int64(len(kept)), maxFileBytes)
}

func isText(b []byte) bool { return utf8.Valid(b) && bytes.IndexByte(b, 0) < 0 }

// A window keeps count lines of a text from the line first on, as far as they fit in maxFileBytes. A count of zero sets no bound.
type window struct {
	first, count int64

	text []byte
	// seen counts the lines that have begun, and inLine says that the last has not ended.
	seen   int64
	inLine bool
	// next is the first line after text, once that is full.
	next int64
	// split says that text is only the start of a line that does not fit.
	split bool
}

// add takes the next part of the text, which may begin or end within a line.
func (w *window) add(p []byte) {
	for piece := range bytes.Lines(p) {
		if !w.inLine {
			w.seen++
		}
		w.inLine = piece[len(piece)-1] != '\n'
		switch room := maxFileBytes - len(w.text); {
		case w.next > 0, w.seen < w.first:
		case w.count > 0 && w.seen-w.first >= w.count:
			w.next = w.seen
		case len(piece) <= room:
			w.text = append(w.text, piece...)
		case w.seen > w.first:
			w.text, w.next = w.text[:bytes.LastIndexByte(w.text, '\n')+1], w.seen
		default:
			w.text, w.next, w.split = display.TrimSplitEnd(append(w.text, piece[:room]...)), w.seen+1, true
		}
	}
}
