package egress

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/internal/worker/egress/mask"
)

// An echoGuard keeps a host's secrets out of the reply to one request.
type echoGuard struct {
	scope *Scope
	host  address.Host
	mask  *mask.Mask
	next  http.RoundTripper
}

// RoundTrip changes r, and searches all of the reply. That has to come uncompressed, or in gzip.
func (g echoGuard) RoundTrip(r *http.Request) (*http.Response, error) {
	r.Header.Set("Accept-Encoding", "identity")
	r.Header.Del("Accept-Charset")
	askForPlainMessages(r.Header)
	wanted, ranged := parseRange(r)
	r.Header.Del("Range")
	if ranged {
		reply, err := g.sendForPart(r, wanted)
		if !errors.Is(err, errUnusablePart) {
			return reply, err
		}
	}
	reply, err := g.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	return g.whole(r, reply)
}

func (g echoGuard) whole(r *http.Request, reply *http.Response) (*http.Response, error) {
	if reply.Body == http.NoBody {
		return g.finish(reply, reply.Body)
	}
	body, err := g.decode(r, reply)
	var copyMessages messageCopier
	if err == nil {
		copyMessages, err = copierFor(reply, g.host)
	}
	if err != nil {
		reply.Body.Close()
		return nil, err
	}
	limit := g.scope.broker.limits.BodyBytes
	if copyMessages == nil {
		return g.finish(reply, g.mask.Reader(g.mask.SearchGzip(body, limit)))
	}
	masked, feed := io.Pipe()
	context.AfterFunc(r.Context(), func() { feed.CloseWithError(errCancelled) }) // the context ends with the exchange
	result, err := g.finish(reply, masked)
	if err == nil {
		go func() { feed.CloseWithError(copyMessages(g.mask, feed, body, limit)) }()
	}
	return result, err
}

// decode is for the origin that compresses although it was asked not to.
func (g echoGuard) decode(r *http.Request, reply *http.Response) (io.Reader, error) {
	if reply.StatusCode == http.StatusPartialContent {
		return nil, deny(g.host, ruleInspection, "the origin sent only part of a body unasked, which cannot be checked for secrets")
	}
	switch contentEncoding(reply) {
	case "", "identity":
		return reply.Body, nil
	case "gzip", "x-gzip":
		if isGzipFile(r, reply) {
			return reply.Body, nil
		}
		reply.Header.Del("Content-Encoding")
		reply.Header.Del("Content-Length")
		reply.ContentLength = -1
		return gzip.NewReader(reply.Body)
	}
	return nil, deny(g.host, ruleInspection, "the origin compressed a body in a way that cannot be checked for secrets")
}

func contentEncoding(reply *http.Response) string {
	return strings.ToLower(strings.Join(reply.Header.Values("Content-Encoding"), ","))
}

// isGzipFile reports whether the compressed bytes are the file itself, whose
// digest a client may check. Some servers label such a file as encoded.
func isGzipFile(r *http.Request, reply *http.Response) bool {
	mediaType, _, _ := strings.Cut(strings.ToLower(reply.Header.Get("Content-Type")), ";")
	return strings.HasSuffix(mediaType, "gzip") || strings.HasSuffix(mediaType, "tar") ||
		slices.Contains([]string{".gz", ".tgz", ".crate"}, path.Ext(r.URL.Path))
}

// finish returns a copy of reply, with the header and the body masked. The transport
// may write trailers into the original at any time, and the copy gets only masked ones.
func (g echoGuard) finish(reply *http.Response, body io.Reader) (*http.Response, error) {
	masked := *reply
	masked.Status, masked.Trailer = http.StatusText(reply.StatusCode), reply.Trailer.Clone()
	if err := errors.Join(g.mask.Header(masked.Header), g.mask.Header(masked.Trailer)); err != nil {
		reply.Body.Close()
		return nil, g.denialFor(err)
	}
	masked.Body = &maskedBody{Reader: body, Closer: reply.Body, plain: reply, masked: &masked, guard: g}
	return &masked, nil
}

// denialFor returns nil for an error that is not the mask's.
func (g echoGuard) denialFor(err error) error {
	switch {
	case errors.Is(err, mask.ErrShort):
		return deny(g.host, ruleCredentials, fmt.Sprintf("the reply was broken off, since it holds the secret of this host's credential; "+
			"one of under %d bytes cannot be told from ordinary data, and so is not masked", mask.MinSecretBytes)).
			withRetry("only once an operator has supplied a longer secret")
	case errors.Is(err, mask.ErrCompressed):
		return deny(g.host, ruleCredentials, "the reply was broken off, since it holds the secret of this host's credential inside a gzip file")
	case errors.Is(err, mask.ErrUncheckable):
		return deny(g.host, ruleInspection, "the reply was broken off, since it is a gzip file that cannot be checked for secrets")
	case errors.Is(err, mask.ErrFraming):
		return deny(g.host, ruleInspection, "the stream was broken off, since a message from the origin is malformed, or encoded in a way that cannot be checked for secrets")
	case errors.Is(err, mask.ErrMessageSize):
		return deny(g.host, ruleBodyBytes, fmt.Sprintf("the call was broken off, since a compressed message may have at most %d bytes, and expand to %d",
			mask.MaxCompressedBytes, mask.MaxExpandedBytes)).withRetry("without compression")
	}
	return nil
}

// A maskedBody also masks the trailers, which arrive with its end, and records why it was broken off.
type maskedBody struct {
	io.Reader
	io.Closer
	plain, masked *http.Response
	guard         echoGuard
}

func (b *maskedBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err == io.EOF { //nolint:errorlint // a wrapped one is a broken connection
		b.masked.Trailer = b.plain.Trailer.Clone()
		err = cmp.Or(b.guard.mask.Header(b.masked.Trailer), err)
	}
	if d := b.guard.denialFor(err); d != nil {
		b.guard.scope.record(permit{}, d, traffic{})
		err = d
	}
	return n, err
}
