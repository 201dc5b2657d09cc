package egress

import (
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxDecodings is how many layers of escapes a path may have. Each server on its way may remove one.
const maxDecodings = 3

// longestPrefix returns the length of the longest of prefixes under which path,
// still escaped, certainly lies. Nil prefixes cover every path.
func longestPrefix(prefixes []string, path string) (length int, ok bool) {
	if prefixes == nil {
		return 0, true
	}
	for _, prefix := range prefixes {
		rest, found := strings.CutPrefix(path, prefix)
		if found && (rest == "" || rest[0] == '/' || strings.HasSuffix(prefix, "/")) {
			length, ok = max(length, len(prefix)), true
		}
	}
	return length, ok && !mayClimb(path)
}

func isPrefix(prefix string) bool {
	u, err := url.ParseRequestURI(prefix)
	return err == nil && prefix[0] == '/' && u.EscapedPath() == prefix && !mayClimb(prefix)
}

// mayClimb reports whether any server might take path to step out of a
// directory. An encoded slash alone cannot, and scoped npm packages need it.
func mayClimb(path string) bool {
	for decodings := 0; strings.Contains(path, "%"); decodings++ {
		decoded, err := url.PathUnescape(path)
		if err != nil || decodings == maxDecodings {
			return true
		}
		path = decoded
	}
	if !utf8.ValidString(path) || strings.ContainsFunc(path, unicode.IsControl) || strings.ContainsAny(path, `\＼／`) {
		return true
	}
	for segment := range strings.SplitSeq(path, "/") {
		// Servlet containers read "..;x" as "..", Windows ignores spaces, and Unicode has more dots.
		if end := strings.IndexAny(segment, ";?#"); end >= 0 {
			segment = segment[:end]
		}
		if segment != "" && strings.Trim(segment, ". +．․‥﹒") == "" {
			return true
		}
	}
	return false
}
