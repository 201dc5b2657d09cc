package mask

import (
	"encoding/base64"
	"encoding/json"
	"html"
	"net/url"
	"regexp"
	"strings"
)

// spellings lists the ways in which an origin is likely to echo secret, with repeats.
func spellings(secret string) []string {
	secret = strings.TrimSpace(secret) // as HTTP does to a header's value
	bare := []string{secret}
	if _, token, ok := strings.Cut(secret, " "); ok {
		bare = append(bare, strings.TrimSpace(token)) // "Bearer x", or any other scheme
	}
	var all []string
	for _, s := range bare {
		for _, form := range []string{s, base64.StdEncoding.EncodeToString([]byte(s))} {
			all = append(all, form, strings.TrimRight(form, "="), html.EscapeString(form))
			all = append(all, urlSpellings(form)...)
			all = append(all, jsonSpellings(form)...)
		}
	}
	return all
}

var percentEscape = regexp.MustCompile(`%[0-9A-F]{2}`)

func urlSpellings(s string) []string {
	query := url.QueryEscape(s)
	component := strings.ReplaceAll(query, "+", "%20")
	var all []string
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
