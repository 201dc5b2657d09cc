package display_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/sandyard-project/sandyard/internal/common/display"
)

// filtered writes text to a filter in pieces of one size.
func filtered(t *testing.T, shell bool, text string, size int) string {
	t.Helper()
	var screen strings.Builder
	filter := display.NewFilter(&screen)
	if shell {
		filter = display.NewShellFilter(&screen)
	}
	for piece := range slices.Chunk([]byte(text), size) {
		if n, err := filter.Write(piece); n != len(piece) || err != nil {
			t.Fatalf("Write(%q) = %d, %v", piece, n, err)
		}
	}
	return screen.String()
}

func wantFiltered(t *testing.T, shell bool, text, want string) {
	t.Helper()
	for _, size := range []int{1, 2, 3, len(text)} {
		if got := filtered(t, shell, text, size); got != want {
			t.Errorf("shell=%v: %q in pieces of %d gave %q, want %q", shell, text, size, got, want)
		}
	}
}

func TestFilter_PassesTextColourAndTheCursor(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"plain\ttext\r\n\b", "ünï 世界 👩‍💻 \u00a0\u041b", "\x1b[m\x1b[1;38;2;255;0;0m\x1b[4:3m\x1b(B",
		"\x1b[2A\x1b[10;20H\x1b[G\x1b[2K\x1b[J\x1b[?25l\x1b[?25h\x1b7\x1b8\x1b[s\x1b[u",
	} {
		wantFiltered(t, false, text, text)
		wantFiltered(t, true, text, text)
	}
}

func TestFilter_DropsWhatReachesPastTheScreen(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"\x1b]52;c;aGk=\a":                     "",
		"\x1b]52;c;?\x1b\\":                    "",
		"\x1b]1337;File=:AA\x18":               "",
		"\x1b]8;;http://a\x1b\\b\x1b]8;;\a":    "b",
		"\x1bPtmux;\x1b\x1b]52;c;aGk=\a\x1b\\": "",
		"\x1bP$qm\x1b\\\x1b_Ga=q\x1b\\\x1b^a\x1b\\\x1bXa\x1b\\\x1bktitle\x1b\\": "",
		"\x1b]0;no end\nnext": "\nnext",
		"\x1b[21t\x1b[8;1;1t\x1b[5i\x1bZ\x05\x1b[>q\x1b[?u\x1b[?1$p\x1b[x": "",
		"\x1b[?5522h\x1b[?25;5522h\x1b[>4;2m\x1b%@\x1b G":                  "",
		"\x1b\x1b]52;c;aGk=\a":                    "",
		"\x1b\x00]52;c;aGk=":                      "]52;c;aGk=",
		"\x1b\x1b[21t]52;c;aGk=":                  "]52;c;aGk=",
		"\x1b[2\x001t":                            "1t",
		"\u009d52\u009c\u009b21t":                 "\ufffd52\ufffd\ufffd21t",
		"\x9d52\x9c\xc0\x9b":                      "\ufffd52\ufffd\ufffd\ufffd",
		"\xc2\x1b[21t\x9b":                        "\ufffd\ufffd",
		"\x1b[" + strings.Repeat("1;", 200) + "m": "",
	} {
		wantFiltered(t, false, "<"+text+">", "<"+want+">")
		wantFiltered(t, true, "<"+text+">", "<"+want+">")
	}
}

func TestFilter_PassesModesAndQueriesOnlyForAShell(t *testing.T) {
	t.Parallel()
	const text = "\x1b[?1049h\x1b[?1006;1000h\x1b[2;20r\x1b[6n\x1b[c\x1b[>c\x1b=\x1b(0\x0e\x0f\a\x1b[3J\x1b[2 q\x1bc"
	wantFiltered(t, false, text, "")
	wantFiltered(t, true, text, text)
}

func TestFilter_RestoreEndsTheReportsThatAreStillOn(t *testing.T) {
	t.Parallel()
	var screen strings.Builder
	filter := display.NewShellFilter(&screen)
	_, _ = filter.Write([]byte("\x1b[?1000;1004;25h\x1b[?2004h\x1b[?2004l\x1b]unfinished"))
	screen.Reset()
	if err := filter.Restore(); err != nil || screen.String() != "\x1b[?1000l\x1b[?1004l" {
		t.Errorf("Restore wrote %q, with the error %v", screen.String(), err)
	}
}

func FuzzFilter(f *testing.F) {
	f.Add("a\x1b[31m\x1b]52;c;aGk=\a\xc2\x9b\x1b[6n", uint8(2))
	harmless := regexp.MustCompile("[\b-\r]|\x1b(\\[([0-9;:]*[@-HJ-MPXadefmsu`]|\\?25[hl])|[78DEM]|\\(B)")
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		got := filtered(t, false, text, int(size)+1)
		if !utf8.ValidString(got) || strings.ContainsFunc(harmless.ReplaceAllString(got, ""), unicode.IsControl) {
			t.Errorf("%q gave %q", text, got)
		}
		if whole := filtered(t, false, text, len(text)+1); got != whole {
			t.Errorf("%q gave %q in pieces, and %q whole", text, got, whole)
		}
	})
}
