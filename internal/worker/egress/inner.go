package egress

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

// inner is the leg of the inspected lane that faces the sandbox.
type inner struct {
	scope        *Scope
	host         address.Host
	downloadOnly bool
	// breakOff fails the client's TLS. Some clients, such as Python's, take a body that merely stops for whole.
	breakOff func()
}

func (in *inner) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	controller := http.NewResponseController(w)
	_ = controller.EnableFullDuplex()
	body := &upload{Reader: r.Body}
	reply, err := in.forward(r, body)
	_, refused := errors.AsType[*denial](err)
	if err != nil {
		reply = answer(in.host, err)
	}
	defer reply.Body.Close()

	dropHopByHop(reply.Header)
	maps.Copy(w.Header(), reply.Header)
	if r.ContentLength != 0 && !body.finished.Load() {
		w.Header().Set("Connection", "close") // the rest of it stands before the next request
	}
	if err := writeReply(w, reply); err != nil {
		in.breakOff()
		panic(http.ErrAbortHandler) // net/http's way to keep a broken reply from looking whole
	}
	if refused && r.ContentLength != 0 {
		// Many clients read no answer until they have sent all, and would report only a broken pipe.
		_ = controller.SetReadDeadline(time.Now().Add(in.scope.broker.limits.Handshake))
		_, _ = io.Copy(io.Discard, body)
	}
}

func (in *inner) forward(r *http.Request, body *upload) (*http.Response, error) {
	if err := in.scope.audit.pace(r.Context()); err != nil {
		return nil, sanitize(err)
	}
	if err := in.check(r); err != nil {
		in.scope.record(permit{}, err, traffic{})
		return nil, err
	}
	target := &url.URL{
		Scheme: "https", Host: in.host.String(),
		Path: r.URL.Path, RawPath: escapeStrays(r.URL.RawPath),
		RawQuery: r.URL.RawQuery, ForceQuery: r.URL.ForceQuery,
	}
	out := &http.Request{
		Method: r.Method, URL: target, Host: target.Host, ProtoMajor: 1, ProtoMinor: 1,
		Header: r.Header.Clone(), ContentLength: r.ContentLength, Body: http.NoBody,
	}
	if r.ContentLength != 0 {
		out.Body = io.NopCloser(body)
	}
	dropHopByHop(out.Header)
	out.Header.Del("Expect") // answered here, when the body is first read
	out = out.WithContext(r.Context())
	var next http.RoundTripper = in.scope.outer()
	if in.scope.broker.filtered[in.host] {
		next = in.scope.filtered()
	}
	if in.downloadOnly {
		return in.scope.download(next, out, in.host)
	}
	return next.RoundTrip(out)
}

func (in *inner) check(r *http.Request) error {
	// net/http puts the host of an absolute URL in r.Host, in place of the header's.
	if host, err := address.Parse(r.Host); err != nil || host != in.host || r.URL.IsAbs() && r.URL.Scheme != "https" {
		return deny(in.host, ruleHostHeader, "the request names another host than the one that was connected to").
			withStatus(http.StatusMisdirectedRequest)
	}
	// TRACE and TRACK echo a request; the others turn the connection into one that cannot be read.
	switch strings.ToUpper(r.Method) {
	case http.MethodTrace, "TRACK", http.MethodConnect:
		return deny(in.host, ruleInspection, "this host is inspected, so it does not take TRACE, TRACK or CONNECT")
	}
	if _, ok := r.Header["Upgrade"]; ok {
		return deny(in.host, ruleInspection, "this host is inspected, so a connection cannot be upgraded, as for a WebSocket")
	}
	if r.URL.Opaque != "" || r.URL.Path != "" && r.URL.Path[0] != '/' {
		return deny(in.host, ruleMalformed, "the request's target is not a path").withStatus(http.StatusBadRequest)
	}
	return nil
}

// escapeStrays escapes the bytes that may not stand in a path. Given even one,
// net/url would encode the whole path afresh, and turn %2f into a slash.
func escapeStrays(rawPath string) string {
	var path strings.Builder
	for _, b := range []byte(rawPath) {
		if b <= ' ' || b > '~' || strings.IndexByte("\"#<>\\^`{|}", b) >= 0 {
			fmt.Fprintf(&path, "%%%02X", b)
		} else {
			path.WriteByte(b)
		}
	}
	return path.String()
}

// dropHopByHop removes the fields that describe one connection (RFC 9110, section 7.6.1).
func dropHopByHop(h http.Header) {
	for _, list := range h["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			h.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range []string{
		"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
		"Te", "Trailer", "Transfer-Encoding", "Upgrade",
	} {
		h.Del(name)
	}
}

type replyBuffer [64 << 10]byte

var replyBuffers = sync.Pool{New: func() any { return new(replyBuffer) }}

// writeReply sends the status, each piece of the body as it comes, and the trailers.
func writeReply(w http.ResponseWriter, reply *http.Response) error {
	header := w.Header()
	if _, ok := header["Content-Type"]; !ok {
		header["Content-Type"] = nil // or net/http would guess one
	}
	if reply.ContentLength > 0 {
		header.Set("Content-Length", strconv.FormatInt(reply.ContentLength, 10))
	}
	w.WriteHeader(reply.StatusCode)
	out := flusher{w}
	if _, err := out.Write(nil); err != nil {
		return err
	}
	buf := replyBuffers.Get().(*replyBuffer)
	defer replyBuffers.Put(buf)
	if _, err := io.CopyBuffer(out, reply.Body, buf[:]); err != nil {
		return err
	}
	for name, values := range reply.Trailer {
		header[http.TrailerPrefix+name] = values
	}
	return nil
}

type flusher struct{ w http.ResponseWriter }

func (f flusher) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}

// An upload is a request's body, which knows whether it was read to its end.
type upload struct {
	io.Reader
	finished atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if err == io.EOF {
		u.finished.Store(true)
	}
	return n, err
}
