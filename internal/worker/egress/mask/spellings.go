package mask

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"html"
	"net/url"
	"regexp"
	"strings"
)

// minEmbeddedBytes keeps the piece of base64 that stands for a very short secret from matching by chance.
const minEmbeddedBytes = 8

var scheme = regexp.MustCompile(`^[A-Za-z][\w-]{0,19} +`)

// withoutScheme removes "Bearer ", or any other, from a header's value.
func withoutScheme(header string) string { return scheme.ReplaceAllString(header, "") }

// spellings lists the ways in which an origin is likely to echo secret, with repeats.
func spellings(secret string) (all []string) {
	for _, form := range []string{secret, base64.StdEncoding.EncodeToString([]byte(secret))} {
		all = append(all, form, strings.TrimRight(form, "="), html.EscapeString(form))
		all = append(all, urlSpellings(form)...)
		all = append(all, jsonSpellings(form)...)
	}
	return all
}

// embeddings lists how secret looks within a larger text that is encoded as a whole: in UTF-16, hexadecimal or base64.
func embeddings(secret string) []string {
	digits := hex.EncodeToString([]byte(secret))
	all := []string{strings.Join(strings.Split(secret, ""), "\x00"), digits, strings.ToUpper(digits)}
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		for before := range 3 {
			// Each character has six bits. Those at the ends also depend on the secret's neighbours.
			text := encoding.EncodeToString(append(make([]byte, before), secret...))
			if first, end := (before*8+5)/6, (before+len(secret))*8/6; end-first >= minEmbeddedBytes {
				all = append(all, text[first:end])
			}
		}
	}
	return all
}

var percentEscape = regexp.MustCompile(`%[0-9A-F]{2}`)

func urlSpellings(s string) []string {
	query := url.QueryEscape(s)
	component := strings.ReplaceAll(query, "+", "%20")
	all := []string{strings.ReplaceAll(s, "%", "%25")} // as in a gRPC status
	for _, form := range []string{query, component, strings.ReplaceAll(component, "%2F", "/"), url.PathEscape(s)} {
		all = append(all, form, percentEscape.ReplaceAllStringFunc(form, strings.ToLower))
	}
	return all
}

// What the encoders of several languages escape beyond the minimum.
var jsonDialects = []*strings.Replacer{
	strings.NewReplacer(`/`, `\/`),                                                                 // PHP
	strings.NewReplacer(`<`, `\u003c`, `>`, `\u003e`, `&`, `\u0026`),                               // Go
	strings.NewReplacer(`<`, `\u003c`, `>`, `\u003e`, `&`, `\u0026`, `=`, `\u003d`, `'`, `\u0027`), // Gson
	strings.NewReplacer(`<`, `\u003C`, `>`, `\u003E`, `&`, `\u0026`, `+`, `\u002B`, `'`, `\u0027`), // .NET
}

func jsonSpellings(s string) []string {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s) // a string always encodes
	minimal := strings.TrimSuffix(line.String()[1:], "\"\n")
	all := []string{minimal}
	for _, dialect := range jsonDialects {
		all = append(all, dialect.Replace(minimal))
	}
	return all
}
