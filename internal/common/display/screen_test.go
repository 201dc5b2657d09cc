package display

import (
	"bytes"
	"testing"
)

var screenCases = []struct{ name, printed, seen string }{
	{"plain text", "a\tb \x00\xff\n\n", "a\tb \x00\xff\n\n"},
	{"colours", "\x1b[1;31mFAIL\x1b[0m \x1b[38;2;1;2;3mé\x1b(B\x1b[m\n", "FAIL é\n"},
	{"a bar", "\r  0%|  |\r 50%|█ |\r100%|██|\ndone\n", "100%|██|\ndone\n"},
	{"a bar that ends its frames", "1/3\r2/3\r3/3\r", "3/3"},
	{"a shorter frame", "abcdef\rxy\n", "xycdef\n"},
	{"an erased line", "working...\r\x1b[Kok\nagain\x1b[2K\x1b[1Gok\nlast\x1b[1K\rok", "ok\nok\nok"},
	{"CRLF", "a\r\nb\r\r\n", "a\nb\n"},
	{"a spinner, and bold by overstrike", "|\b/\b-\bok N\bN", "ok N"},
	{"two bars", "a 1%\nb 1%\n\x1b[2Aa 9%\nb 9%\n", "a 9%\nb 9%\n"},
	{"a redrawn block", "top\none\ntwo\n\x1b[2F\x1b[Jdone\n", "top\ndone\n"},
	{"a saved cursor", "at \x1b71%\x1b899%", "at 99%"},
	{"a column", "a\x1b[5Gb\x1b[2Cc", "a   b  c"},
	{"a title and a link", "\x1b]0;title\a\x1b]8;;file:///a\x1b\\a\x1b]8;;\x1b\\\n", "a\n"},
	{"a cleared screen", "error\n\x1b[H\x1b[2J\x1b[3Jnext\n", "error\nnext\n"},
	{"a move off the screen", "a\x1b[99A\x1b[99D\x1b[99Bb\x1b[3", "b"},
}

func TestScreen(t *testing.T) {
	t.Parallel()
	for _, c := range screenCases {
		if got := Screen([]byte(c.printed)); string(got) != c.seen {
			t.Errorf("%s: got %q, want %q", c.name, got, c.seen)
		}
	}
}

func TestTrimSplitCode(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{"a\x1b": "a", "a\x1b[1;3": "a", "a\x1b[1m": "a\x1b[1m", "\x1b[1m12": "\x1b[1m12", "a": "a"} {
		if got := TrimSplitCode([]byte(text)); string(got) != want {
			t.Errorf("TrimSplitCode(%q) = %q, want %q", text, got, want)
		}
	}
}

func FuzzScreen(f *testing.F) {
	for _, c := range screenCases {
		f.Add([]byte(c.printed))
	}
	f.Add(bytes.Repeat([]byte("\x1b[9999Cx\n"), 20))
	f.Fuzz(func(t *testing.T, printed []byte) {
		if seen := Screen(printed); bytes.ContainsAny(seen, "\x1b\r\b") || len(seen) > 3*len(printed)+maxPadding {
			t.Errorf("got %d bytes, %.200q; want a text with no codes that has hardly grown", len(seen), seen)
		}
	})
}
