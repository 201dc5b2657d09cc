// Package query knows the POST requests that are part of a download: those of
// git fetch, Git LFS and npm audit. It tells them from uploads by path and by body.
package query

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
)

// A Kind is one protocol's query.
type Kind struct {
	name        string
	path        *regexp.Regexp
	contentType string
	// maxBytes holds before and after decompression.
	maxBytes int
	valid    func(body []byte) bool
}

// segments leaves out the characters at which a server might end a path, such as ";", in any spelling.
const segments = `^(?:/(?:[\w.~+@=,:!-]|%20|%40)+)*`

var kinds = []*Kind{
	{"a git fetch", regexp.MustCompile(segments + `/git-upload-pack$`), "application/x-git-upload-pack-request", 16 << 20, isGitFetch},
	{"a Git LFS download", regexp.MustCompile(segments + `/info/lfs/objects/batch$`), "application/vnd.git-lfs+json", 1 << 20, isLFSDownload},
	{"an npm audit", regexp.MustCompile(segments + `/-/npm/v1/security/advisories/bulk$`), "application/json", 4 << 20, isVersionList},
	{"an npm audit", regexp.MustCompile(segments + `/-/npm/v1/security/audits(?:/quick)?$`), "application/json", 8 << 20, isDependencyTree},
}

// KindOf returns the kind of query that r's method and URL claim, or nil.
func KindOf(r *http.Request) *Kind {
	if r.Method != http.MethodPost || r.URL.RawQuery != "" {
		return nil
	}
	for _, kind := range kinds {
		if kind.path.MatchString(r.URL.EscapedPath()) {
			return kind
		}
	}
	return nil
}

// Read returns the whole body of r, decompressed, and sets r's headers to describe
// that. The error says why it is no such query, and quotes nothing from it.
func (k *Kind) Read(r *http.Request) ([]byte, error) {
	body, err := k.readAll(r.Body)
	encoding := strings.ToLower(strings.Join(r.Header.Values("Content-Encoding"), ","))
	if err == nil && encoding == "gzip" {
		body, err = k.decompress(body)
	}
	if err != nil {
		return nil, err
	}
	if !k.valid(body) {
		return nil, k.mismatch()
	}
	r.Header.Del("Content-Encoding")
	r.Header.Set("Content-Type", k.contentType)
	return body, nil
}

func (k *Kind) decompress(body []byte) ([]byte, error) {
	plain, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return nil, k.mismatch()
	}
	return k.readAll(plain)
}

func (k *Kind) readAll(r io.Reader) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r, int64(k.maxBytes)+1))
	switch {
	case err != nil:
		return nil, k.mismatch()
	case len(body) > k.maxBytes:
		return nil, fmt.Errorf("the request's body is over the %d MiB that %s may have", k.maxBytes>>20, k.name)
	}
	return body, nil
}

func (k *Kind) mismatch() error { return fmt.Errorf("the request's body is not that of %s", k.name) }
