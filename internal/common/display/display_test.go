package display_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode"

	"github.com/sandyard-project/sandyard/internal/common/display"
)

func FuzzTextAndJSON(f *testing.F) {
	f.Add("é😀 \x1b[2J\r\n\t\x7f\\\u009b\u202e\U000e0041\xff")
	f.Fuzz(func(t *testing.T, text string) {
		var line bytes.Buffer
		var again string
		if err := json.NewEncoder(display.JSON(&line)).Encode(text); err != nil || json.Unmarshal(line.Bytes(), &again) != nil || again != string([]rune(text)) {
			t.Errorf("%q reads back as %q, want %q", &line, again, text)
		}
		for _, shown := range []string{display.Text(text), strings.TrimSuffix(line.String(), "\n")} {
			if shown != string([]rune(shown)) || strings.ContainsFunc(shown, func(r rune) bool { return !unicode.IsGraphic(r) }) {
				t.Errorf("%q is more than text", shown)
			}
		}
	})
}

func TestBytes_HasNoExponent(t *testing.T) {
	for n, want := range map[int64]string{0: "0 B", 999: "999 B", 1000: "0.977 KiB", 1_023_600: "0.976 MiB", 3 << 29: "1.5 GiB"} {
		if got := display.Bytes(n); got != want {
			t.Errorf("Bytes(%d) = %q, want %q", n, got, want)
		}
	}
}
