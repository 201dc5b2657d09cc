package display

import (
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// JSON returns a writer of whole JSON values, which escapes what encoders let
// through and a terminal would act on. The values stay the same.
func JSON(w io.Writer) io.Writer { return jsonWriter{w} }

type jsonWriter struct{ to io.Writer }

func (w jsonWriter) Write(p []byte) (int, error) {
	if _, err := w.to.Write(escapeJSON(p, unicode.IsGraphic)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// ASCIIJSON returns encoded JSON with every character beyond ASCII escaped. The values stay the same.
func ASCIIJSON(encoded []byte) []byte {
	return escapeJSON(encoded, func(rune) bool { return false })
}

// escapeJSON escapes the characters past '~' that keep refuses. In JSON they can only be inside a string.
func escapeJSON(encoded []byte, keep func(rune) bool) []byte {
	out := make([]byte, 0, len(encoded)+1)
	for len(encoded) > 0 {
		r, size := utf8.DecodeRune(encoded)
		if r <= '~' || keep(r) {
			out = append(out, encoded[:size]...)
		} else {
			for _, unit := range utf16.AppendRune(nil, r) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		}
		encoded = encoded[size:]
	}
	return out
}
