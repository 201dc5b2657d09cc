package testregistry

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

// A Release is one version of a package. Its program prints "NAME VERSION", and
// so does its Python or Node module when it is imported. List a package's
// releases oldest first: the last is the latest.
type Release struct {
	Name, Version string
	// Age is how long ago it was published.
	Age time.Duration
	// Undated leaves its date out of the index.
	Undated bool
	// Requires holds Python requirements, npm's and cargo's name or name@range, or Go's module@version.
	Requires []string
	// Program names a console script or an npm bin. Empty means none. A Go
	// module or a crate is always a program, with the name that its tool gives it, and a library too.
	Program string
	// InstallScript is the shell command of an npm package's postinstall.
	InstallScript string
}

func (r Release) banner() string { return r.Name + " " + r.Version }

func (r Release) published() string {
	return time.Now().Add(-r.Age).UTC().Format("2006-01-02T15:04:05.000Z")
}

// dependencies maps each name in Requires to its versions. It is not for Python.
func (r Release) dependencies() map[string]string {
	dependencies := map[string]string{}
	for _, spec := range r.Requires {
		if at := strings.LastIndexByte(spec, '@'); at > 0 {
			dependencies[spec[:at]] = spec[at+1:]
		} else {
			dependencies[spec] = "*"
		}
	}
	return dependencies
}

// A tree maps the paths in an archive to their contents.
type tree map[string]string

func (files tree) paths() []string { return slices.Sorted(maps.Keys(files)) }

func (files tree) zip(t testing.TB) []byte {
	t.Helper()
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for _, path := range files.paths() {
		file, err := w.Create(path)
		check(t, err)
		_, err = file.Write([]byte(files[path]))
		check(t, err)
	}
	check(t, w.Close())
	return archive.Bytes()
}

func (files tree) tarball(t testing.TB) []byte {
	t.Helper()
	var archive bytes.Buffer
	compressor := gzip.NewWriter(&archive)
	w := tar.NewWriter(compressor)
	for _, path := range files.paths() {
		check(t, w.WriteHeader(&tar.Header{Name: path, Mode: 0o755, Size: int64(len(files[path])), ModTime: time.Unix(1e9, 0)}))
		_, err := w.Write([]byte(files[path]))
		check(t, err)
	}
	check(t, w.Close())
	check(t, compressor.Close())
	return archive.Bytes()
}

// A site maps unescaped URL paths to the files that it serves.
type site map[string][]byte

func (s site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if data, ok := s[r.URL.Path]; ok {
		send(w, r, "application/octet-stream", data)
	} else {
		http.NotFound(w, r)
	}
}

// send answers as a CDN would: cacheably, and heeding ranges and conditions.
func send(w http.ResponseWriter, r *http.Request, contentType string, data []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "max-age=600")
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(data)))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
}

// sendIndex is send for a document that depends on Accept, and that compresses well.
func sendIndex(w http.ResponseWriter, r *http.Request, contentType string, data []byte) {
	w.Header().Set("Vary", "Accept, Accept-Encoding")
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		var compressed bytes.Buffer
		compressor := gzip.NewWriter(&compressed)
		_, _ = compressor.Write(data) // a buffer cannot fail
		_ = compressor.Close()
		data = compressed.Bytes()
		w.Header().Set("Content-Encoding", "gzip")
	}
	send(w, r, contentType, data)
}
