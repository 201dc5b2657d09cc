package display

import "unicode/utf8"

// TrimSplitEnd returns p without a last character that has begun but not ended.
func TrimSplitEnd(p []byte) []byte {
	for i := len(p) - 1; i >= 0 && i > len(p)-utf8.UTFMax; i-- {
		if !utf8.FullRune(p[i:]) {
			return p[:i]
		}
	}
	return p
}

// TrimSplitStart returns p without the rest of a character that began before it.
func TrimSplitStart(p []byte) []byte {
	for i := 1; i < utf8.UTFMax && len(p) > 0 && !utf8.RuneStart(p[0]); i++ {
		p = p[1:]
	}
	return p
}
