package display

import (
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// The control characters that shape a sequence.
const (
	bell       = 0x07
	cancel     = 0x18
	substitute = 0x1a
	escape     = 0x1b
	del        = 0x7f
)

// maxSequenceBytes bounds a sequence that can pass. Three 24-bit colours take about 60.
const maxSequenceBytes = 256

type filterState int

const (
	inText    filterState = iota
	inEscape              // after ESC
	inControl             // after ESC [
	inString              // in an OSC, DCS, APC, PM or SOS, none of which passes
)

// A Filter passes a sandbox's output to a terminal, without the escape codes that are not known to be harmless.
// It writes only whole characters and sequences, so the output of two filters cannot join into another sequence.
// It is not safe for concurrent use.
type Filter struct {
	to      io.Writer
	allowed *allowlist

	state    filterState
	sequence []byte // since its ESC, or its ESC [
	partial  []byte // the start of a character
	modesOn  map[string]bool
	out      []byte
}

// NewFilter passes text, and the codes for colour and for the cursor.
func NewFilter(terminal io.Writer) *Filter { return &Filter{to: terminal, allowed: &plainOutput} }

// NewShellFilter also passes what a full-screen program needs. The terminal answers some of that on its input,
// so the caller must pass that input to the sandbox, and call Restore at the end.
func NewShellFilter(terminal io.Writer) *Filter {
	return &Filter{to: terminal, allowed: &fullScreen, modesOn: map[string]bool{}}
}

func (f *Filter) Write(p []byte) (int, error) {
	f.out = f.out[:0]
	for _, b := range p {
		switch f.state {
		case inText:
			f.readText(b)
		case inEscape:
			f.readEscape(b)
		case inControl:
			f.readControl(b)
		case inString:
			f.readString(b)
		}
	}
	if len(f.out) > 0 {
		if _, err := f.to.Write(f.out); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func (f *Filter) readText(b byte) {
	f.state = inText
	if len(f.partial) > 0 && utf8.RuneStart(b) {
		f.out, f.partial = utf8.AppendRune(f.out, utf8.RuneError), f.partial[:0]
	}
	switch {
	case b >= utf8.RuneSelf:
		f.readMultibyte(b)
	case b == escape:
		f.state, f.sequence = inEscape, f.sequence[:0]
	case b >= ' ' && b != del, strings.IndexByte(f.allowed.characters, b) >= 0:
		f.out = append(f.out, b)
	}
}

// readMultibyte replaces the C1 controls, which start sequences too, and bytes that are not UTF-8, which a terminal may take for them.
func (f *Filter) readMultibyte(b byte) {
	const lastC1 = 0x9f
	f.partial = append(f.partial, b)
	if !utf8.FullRune(f.partial) {
		return
	}
	r, _ := utf8.DecodeRune(f.partial)
	if r <= lastC1 {
		r = utf8.RuneError
	}
	f.out, f.partial = utf8.AppendRune(f.out, r), f.partial[:0]
}

func (f *Filter) readEscape(b byte) {
	switch first := len(f.sequence) == 0; {
	case b < ' ' || b >= del:
		f.readText(b)
	case first && b == '[':
		f.state = inControl
	case first && strings.IndexByte("]P_^Xk", b) >= 0: // k starts a title in screen and tmux
		f.state = inString
	case b < '0':
		f.collect(b)
	default:
		f.state = inText
		if sequence := string(f.sequence) + string(rune(b)); slices.Contains(f.allowed.escapes, sequence) {
			f.out = append(append(f.out, escape), sequence...)
		}
	}
}

func (f *Filter) readControl(b byte) {
	switch {
	case b < ' ' || b >= del:
		f.readText(b)
	case b < '@':
		f.collect(b)
	default:
		f.state = inText
		f.sequence = append(f.sequence, b)
		if len(f.sequence) <= maxSequenceBytes && f.allowed.controls().Match(f.sequence) {
			f.out = append(append(f.out, escape, '['), f.sequence...)
			f.noteModes()
		}
	}
}

// readString also ends a string at a line's end, so that one with no terminator hides little.
func (f *Filter) readString(b byte) {
	switch b {
	case bell, cancel, substitute:
		f.state = inText
	case escape, '\n':
		f.readText(b)
	}
}

func (f *Filter) collect(b byte) {
	if len(f.sequence) < maxSequenceBytes {
		f.sequence = append(f.sequence, b)
	}
}

// noteModes keeps track of the modes that make the terminal type.
func (f *Filter) noteModes() {
	if f.modesOn == nil || f.sequence[0] != '?' {
		return
	}
	last := len(f.sequence) - 1
	for mode := range strings.SplitSeq(string(f.sequence[1:last]), ";") {
		if f.sequence[last] == 'h' && slices.Contains(reportingModes, mode) {
			f.modesOn[mode] = true
		} else {
			delete(f.modesOn, mode)
		}
	}
}

// Restore turns off the reports of the mouse, the focus and pastes that the sandbox left on.
func (f *Filter) Restore() error {
	for _, mode := range slices.Sorted(maps.Keys(f.modesOn)) {
		if _, err := f.Write([]byte("\x1b[?" + mode + "l")); err != nil {
			return err
		}
	}
	return nil
}
