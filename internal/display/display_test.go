package display_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode"

	"github.com/sandyard-project/sandyard/internal/display"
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
