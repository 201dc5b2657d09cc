package display_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"slices"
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
	for n, want := range map[int64]string{-1: "0 B", 1000: "1000 B", 1_023_600: "1000 KiB", 3 << 29: "1.5 GiB"} {
		if got := display.Bytes(n); got != want {
			t.Errorf("Bytes(%d) = %q, want %q", n, got, want)
		}
	}
}

func TestReadLine_CutsALongLineAndGoesOn(t *testing.T) {
	r := bufio.NewReaderSize(strings.NewReader("1234\r\n12345\n1234\r\r\n"+strings.Repeat("x", 100)+"\n\nend"), 16)
	var got []string
	for err := error(nil); err == nil; {
		var line []byte
		line, err = display.ReadLine(r, 4)
		got = append(got, string(line))
	}
	if want := []string{"1234", "12345", "1234\r", "xxxxx", "", "end"}; !slices.Equal(got, want) {
		t.Errorf("lines = %q, want %q", got, want)
	}
}

func TestASCIIJSON_EscapesAllElse(t *testing.T) {
	if got, want := string(display.ASCIIJSON([]byte(`"aé😀"`))), `"a\u00e9\ud83d\ude00"`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
