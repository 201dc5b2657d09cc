package mcp

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

func TestWindow_KeepsWholeLinesHoweverTheyArrive(t *testing.T) {
	t.Parallel()
	half := strings.Repeat("x", maxFileBytes/2-1) + "\n"
	for name, c := range map[string]struct {
		text         string
		first, count int64
		want         string
		next         int64
		message      string
	}{
		"all":                  {"a\r\n\nb", 1, 0, "a\r\n\nb", 0, ""},
		"the middle":           {"a\nb\nc\n", 2, 1, "b\n", 3, "Lines 2 to 2 of 3. Read on with start_line 3."},
		"more than there is":   {"a\nb", 2, 1<<63 - 1, "b", 0, "Lines 2 to 2, which is the last."},
		"nothing":              {"", 1, 5, "", 0, "The file is empty."},
		"just what fits":       {half + half, 1, 0, half + half, 0, ""},
		"a byte more":          {half + "x" + half, 1, 0, half, 2, "Lines 1 to 1 of 2."},
		"a line that is split": {strings.Repeat("€", maxFileBytes/2) + "\nb", 1, 0, strings.Repeat("€", maxFileBytes/3), 2, "cut -b 32767-"},
		"such a last line":     {strings.Repeat("x", maxFileBytes+1), 1, 0, strings.Repeat("x", maxFileBytes), 0, "of line 1"},
	} {
		for _, size := range []int{2, 1000, 1 << 20} {
			w := window{first: c.first, count: c.count}
			for part := range slices.Chunk([]byte(c.text), size) {
				w.add(part)
			}
			f, err := file{}.withLines(&w, "file", true)
			if err != nil || f.Content != c.want || f.NextLine != c.next || !strings.Contains(f.Message, c.message) {
				t.Errorf("%s, in parts of %d: got %.20q (%d bytes), next line %d, %q, %v; want %.20q (%d bytes), %d, %q",
					name, size, f.Content, len(f.Content), f.NextLine, f.Message, err, c.want, len(c.want), c.next, c.message)
			}
		}
	}
}

func TestScan_HoldsLittleAndStopsAfterItsRange(t *testing.T) {
	t.Parallel()
	const lineBytes, wanted = 1 << 10, 4000
	stops := 0
	s := &scan{lines: window{first: wanted, count: 1}, onlyLines: true, stop: func() { stops++ }}
	line := append(bytes.Repeat([]byte("x"), lineBytes-1), '\n')
	for range wanted + 100 {
		_, _ = s.Write(line)
	}
	if held := cap(s.head) + cap(s.tail) + cap(s.lines.text); held > 4*maxFileBytes {
		t.Errorf("it holds %d bytes, want at most %d", held, 4*maxFileBytes)
	}
	if stops != 1 || s.lines.seen != wanted+1 || !bytes.Equal(s.lines.text, line) {
		t.Errorf("it stopped %d times, at line %d, with %d bytes; want once, at line %d, with one line", stops, s.lines.seen, len(s.lines.text), wanted+1)
	}
}
