package egress

import (
	"compress/gzip"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/egress/address"
	"github.com/sandyard-project/sandyard/internal/egress/mask"
)

// sendMasked sends r, and hides the secrets wherever the reply echoes them. Text
// has to come whole and uncompressed for that. With binaryToo, all counts as text.
func sendMasked(next http.RoundTripper, r *http.Request, host address.Host, secrets []string, binaryToo bool) (*http.Response, error) {
	r.Header.Set("Accept-Encoding", "identity")
	r.Header.Del("Accept-Charset")
	if r.Method != http.MethodGet || hasBody(r) || binaryToo {
		r.Header.Del("Range") // it could not be asked for again
	}
	reply, err := next.RoundTrip(r)
	if err == nil && isPartialText(reply) && r.Header.Get("Range") != "" {
		reply.Body.Close()
		r = r.Clone(r.Context())
		r.Header.Del("Range")
		reply, err = next.RoundTrip(r)
	}
	if err != nil {
		return nil, err
	}
	if err := maskReply(reply, host, mask.New(secrets...), binaryToo); err != nil {
		reply.Body.Close()
		return nil, err
	}
	return reply, nil
}

func maskReply(reply *http.Response, host address.Host, m *mask.Mask, binaryToo bool) error {
	body := &maskedBody{Reader: reply.Body, Closer: reply.Body, reply: reply, mask: m}
	if reply.Body != http.NoBody && (binaryToo || !isBinary(reply.Header)) {
		if reply.StatusCode == http.StatusPartialContent {
			return deny(host, ruleInspection, "the origin sent only part of a text, which cannot be checked for secrets")
		}
		text, err := decompress(reply, host)
		if err != nil {
			return err
		}
		body.Reader = m.Reader(text)
	}
	m.Header(reply.Header)
	m.Header(reply.Trailer)
	reply.Status, reply.Body = http.StatusText(reply.StatusCode), body
	return nil
}

// decompress is for the origin that compresses although it was asked not to.
func decompress(reply *http.Response, host address.Host) (io.Reader, error) {
	switch strings.ToLower(strings.Join(reply.Header.Values("Content-Encoding"), ",")) {
	case "", "identity":
		return reply.Body, nil
	case "gzip", "x-gzip":
		reply.Header.Del("Content-Encoding")
		reply.Header.Del("Content-Length")
		reply.ContentLength = -1
		return gzip.NewReader(reply.Body)
	}
	return nil, deny(host, ruleInspection, "the origin compressed a text in a way that cannot be checked for secrets")
}

// A maskedBody also masks the trailers, which arrive with its end.
type maskedBody struct {
	io.Reader
	io.Closer
	reply *http.Response
	mask  *mask.Mask
}

func (b *maskedBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil {
		b.mask.Header(b.reply.Trailer)
	}
	return n, err
}

func isPartialText(reply *http.Response) bool {
	return reply.StatusCode == http.StatusPartialContent && !isBinary(reply.Header)
}

// The subtypes of archives and the like, without any "x-", or the suffixes of others.
var binarySubtypes = []string{
	"octet-stream", "zip", "zip-compressed", "gzip", "tar", "gtar", "tgz", "compressed", "compressed-tar", "bzip2", "xz", "zstd",
	"java-archive", "wasm", "pdf", "git-upload-pack-result", "git-packed-objects", "git-packed-objects-toc", "git-loose-object",
}

// isBinary reports whether a body must stay exact. A type that is absent or unknown counts as text.
func isBinary(h http.Header) bool {
	mediaType, _, _ := strings.Cut(strings.ToLower(h.Get("Content-Type")), ";")
	kind, subtype, _ := strings.Cut(strings.TrimSpace(mediaType), "/")
	subtype = strings.TrimPrefix(subtype[strings.LastIndexByte(subtype, '+')+1:], "x-")
	switch kind {
	case "image", "audio", "video", "font":
		return subtype != "xml"
	case "application", "binary":
		return slices.Contains(binarySubtypes, subtype)
	}
	return false
}
