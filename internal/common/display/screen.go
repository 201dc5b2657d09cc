package display

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxPadding bounds the blanks that moving the cursor can add, so that a short text cannot become a long one.
const maxPadding = 4096

// Screen returns the text that a terminal would show for a program's output: with no colours, and each progress
// bar as it was last drawn. Lines do not wrap, and clearing the whole screen loses none. Plain text is returned as it is.
func Screen(output []byte) []byte {
	if !bytes.ContainsAny(output, "\x1b\r\b") {
		return output
	}
	var filtered bytes.Buffer
	_, _ = NewFilter(&filtered).Write(output) // a Buffer takes everything
	s := screen{lines: [][]rune{nil}}
	for rest := filtered.String(); rest != ""; {
		rest = s.read(rest)
	}
	lines := make([]string, len(s.lines))
	for i, line := range s.lines {
		lines[i] = string(line)
	}
	return []byte(strings.Join(lines, "\n"))
}

var splitCode = regexp.MustCompile(`^\x1b(\[[0-?]{0,64})?$`)

// TrimSplitCode returns p without a last code for colour or the cursor that has begun but not ended.
func TrimSplitCode(p []byte) []byte {
	if last := bytes.LastIndexByte(p, escape); last >= 0 && splitCode.Match(p[last:]) {
		return p[:last]
	}
	return p
}

type cursor struct{ row, column int }

type screen struct {
	lines [][]rune
	cursor
	saved  cursor
	padded int
}

// read applies the first character or code of a text, and returns the rest. A Filter has left only whole codes in it.
func (s *screen) read(text string) string {
	r, size := utf8.DecodeRuneInString(text)
	switch {
	case strings.HasPrefix(text, "\x1b["):
		end := size + 1 + strings.IndexFunc(text[size+1:], func(r rune) bool { return r >= '@' })
		n, _ := strconv.ParseUint(text[size+1:end], 10, 16) // zero means the default
		s.control(text[end], int(n))
		return text[end+1:]
	case strings.HasPrefix(text, "\x1b(B"):
		return text[len("\x1b(B"):]
	case r == escape:
		s.control(escapeControls[text[size]], 0)
		return text[size+1:]
	case r == '\n', r == '\v', r == '\f':
		s.row, s.column = s.row+1, 0
		if s.row == len(s.lines) {
			s.lines = append(s.lines, nil)
		}
	case r == '\r':
		s.column = 0
	case r == '\b':
		s.column = max(0, s.column-1)
	default:
		s.put(r)
	}
	return text[size:]
}

// escapeControls has, for a code that follows ESC, the one after ESC [ that does the same.
var escapeControls = map[byte]byte{'7': 's', '8': 'u', 'D': 'B', 'E': 'E', 'M': 'A'}

func (s *screen) put(r rune) {
	line := s.lines[s.row]
	for ; len(line) < s.column && s.padded < maxPadding; s.padded++ {
		line = append(line, ' ')
	}
	if s.column < len(line) {
		line[s.column] = r
		s.column++
	} else {
		line = append(line, r)
		s.column = len(line)
	}
	s.lines[s.row] = line
}

// control applies the code ESC [ n final.
func (s *screen) control(final byte, n int) {
	steps := max(1, n)
	switch final {
	case 'A':
		s.row -= steps
	case 'B':
		s.row += steps
	case 'C':
		s.column += steps
	case 'D':
		s.column -= steps
	case 'E':
		s.cursor = cursor{row: s.row + steps}
	case 'F':
		s.cursor = cursor{row: s.row - steps}
	case 'G':
		s.column = steps - 1
	case 's':
		s.saved = s.cursor
	case 'u':
		s.cursor = s.saved
	case 'K':
		s.eraseLine(n)
	case 'J':
		if n == 0 {
			s.eraseLine(0)
			s.lines = s.lines[:s.row+1]
		}
	}
	s.row, s.column = min(max(0, s.row), len(s.lines)-1), max(0, s.column)
}

func (s *screen) eraseLine(part int) {
	const toEnd, toCursor, whole = 0, 1, 2
	switch line := s.lines[s.row]; {
	case part == toEnd:
		s.lines[s.row] = line[:min(s.column, len(line))]
	case part == whole, part == toCursor && s.column >= len(line)-1:
		s.lines[s.row] = line[:0]
	}
}
