// Package scrub keeps out of a snapshot what a guest has written for the broker.
package scrub

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/internal/guest/trust"
	"github.com/sandyard-project/sandyard/internal/guest/volume"
)

// What a guest writes for the broker, and writes again in a fork.
var (
	NotInVolume = volume.NotInVolume
	NotInRoot   = volume.NotInRoot
)

// WithoutWorkersRoots returns a root's layer without the broker's certificates, which nothing made from it should trust.
func WithoutWorkersRoots(layer io.Reader) io.ReadCloser {
	r, w := io.Pipe()
	go func() { w.CloseWithError(scrub(w, layer)) }()
	return r
}

func scrub(w io.Writer, layer io.Reader) error {
	const bufferBytes = 256 << 10
	buffered := bufio.NewWriterSize(w, bufferBytes)
	in, out := changes.NewReader(bufio.NewReaderSize(layer, bufferBytes), changes.Limits{}), tar.NewWriter(buffered)
	buffer := make([]byte, bufferBytes)
	for {
		e, err := in.Next()
		if errors.Is(err, io.EOF) {
			return errors.Join(out.Close(), buffered.Flush())
		} else if err != nil {
			return err
		}
		content := io.Reader(in)
		if kind := storeKind(e); kind != "" {
			store, err := io.ReadAll(in)
			if err != nil {
				return err
			}
			if cleaned, err := kind.With(store, nil); err == nil { // no guest has added to one that cannot be read
				store = cleaned
			}
			content, e.Size = bytes.NewReader(store), int64(len(store))
		} else if isWorkersRoot(e) {
			continue
		}
		if err := out.WriteHeader(e.Header()); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(out, content, buffer); err != nil {
			return err
		}
	}
}

// isWorkersRoot reports whether an entry is one of those certificates in a trust store, or a link to one.
func isWorkersRoot(e changes.Entry) bool {
	inStore := strings.HasPrefix(e.Path, "etc/") || strings.HasPrefix("/"+e.Path, trust.LocalAnchors+"/")
	named := func(name string) bool { return strings.HasPrefix(path.Base(name), trust.NamePrefix) }
	return inStore && e.Kind != changes.Dir && (named(e.Path) || named(e.Target))
}

// storeKind returns "" unless an entry may be a file of many certificates.
func storeKind(e changes.Entry) trust.Kind {
	switch {
	case e.Kind != changes.File || e.Size > trust.MaxStoreBytes:
		return ""
	case slices.Contains(trust.Bundles, "/"+e.Path):
		return trust.Bundle
	case strings.Contains(path.Base(e.Path), "cacerts"):
		return trust.KeyStore
	}
	return ""
}
