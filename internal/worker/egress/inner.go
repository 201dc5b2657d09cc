package egress

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

// silent stands in for net/http's log, which would quote the sandbox and the origin, at their pace.
var silent = log.New(io.Discard, "", 0)

// inner is the leg of the inspected lane that faces the sandbox.
type inner struct {
	scope        *Scope
	host         address.Host
	downloadOnly bool
	// breakOff fails the client's TLS. Some clients, such as Python's, take a body that merely stops for whole.
	breakOff func()
	// drop ends the connection at once. flooded says that it was called, for a client that opens requests faster than they are refused.
	drop    func()
	flooded atomic.Bool
}

func (in *inner) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	requests := &in.scope.outer().requests
	underWay := int(requests.Add(1))
	defer requests.Add(-1)
	// A refusal waits for the audit and for the client, and HTTP/2 would let 100 wait on each connection.
	if underWay > 2*in.scope.broker.limits.Connections {
		if !in.flooded.Swap(true) {
			in.scope.record(permit{}, in.tooMany(), traffic{})
			in.drop()
		}
		panic(http.ErrAbortHandler)
	}

	controller := http.NewResponseController(w)
	_ = controller.EnableFullDuplex()
	w.Header()["Content-Type"] = nil // or net/http would guess one for a reply that has none
	body := &upload{Reader: r.Body}
	if r.ProtoMajor == 1 {
		r.Body = io.NopCloser(body) // what is left of it may have to be read below
	}
	uploading := func() bool { return r.ProtoMajor == 1 && r.ContentLength != 0 && !body.finished.Load() }

	refused := false
	proxy := &httputil.ReverseProxy{Rewrite: in.rewrite, BufferPool: replyBuffers, ErrorLog: silent}
	proxy.Transport = roundTripFunc(func(out *http.Request) (*http.Response, error) {
		// The proxy's own context would pass 1xx replies to the client, and no mask sees their headers.
		reply, err := in.forward(r, out.WithContext(r.Context()), underWay)
		if err != nil {
			_, refused = errors.AsType[*denial](err)
			reply = answer(in.host, err)
		}
		return reply, nil
	})
	proxy.ModifyResponse = func(reply *http.Response) error {
		if reply.ContentLength > 0 {
			reply.Header.Set("Content-Length", strconv.FormatInt(reply.ContentLength, 10))
		}
		if reply.ContentLength != 0 {
			proxy.FlushInterval = -1 // not for an empty reply: gRPC needs that in one frame
		}
		if uploading() {
			reply.Header.Set("Connection", "close") // the rest of it stands before the next request
		}
		return nil
	}

	whole := false
	defer func() {
		if whole {
			return
		}
		// The proxy has panicked, which is net/http's way to abort a reply. In HTTP/2 that resets its stream alone.
		_ = controller.Flush()
		if r.ProtoMajor == 1 {
			in.breakOff()
		}
	}()
	proxy.ServeHTTP(w, r)
	whole = true

	if refused && uploading() {
		// Many clients read no answer until they have sent all, and would report only a broken pipe.
		_ = controller.SetReadDeadline(time.Now().Add(in.scope.broker.limits.Handshake))
		_, _ = io.Copy(io.Discard, body)
	}
}

func (in *inner) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL = targetOf(r.In, in.host)
	r.Out.Host, r.Out.RequestURI = r.Out.URL.Host, ""
	r.Out.Trailer = nil        // no rule looks at a request's
	r.Out.Header.Del("Expect") // answered here, when the body is first read
	if r.Out.Body == nil {
		r.Out.Body = http.NoBody
	}
}

// forward checks r, which is as the client sent it, and then sends out in its place.
func (in *inner) forward(r, out *http.Request, underWay int) (*http.Response, error) {
	if err := in.scope.audit.pace(r.Context()); err != nil {
		return nil, sanitize(err)
	}
	filtered := in.scope.broker.filtered[in.host]
	err := checkRequest(r, in.host, filtered || in.downloadOnly)
	if err == nil && underWay > in.scope.broker.limits.Connections {
		err = in.tooMany()
	}
	if err != nil {
		in.scope.record(permit{}, err, traffic{})
		return nil, err
	}
	var next http.RoundTripper = in.scope.outer()
	if filtered || followsLink(r.Context(), in.scope, in.host) {
		next = in.scope.filtered()
	}
	if in.downloadOnly {
		return in.scope.download(next, out, in.host)
	}
	return next.RoundTrip(out)
}

func (in *inner) tooMany() error {
	return deny(in.host, ruleRequests, fmt.Sprintf("the sandbox already has %d requests or streams open to inspected hosts", in.scope.broker.limits.Connections)).
		withStatus(http.StatusTooManyRequests).withRetry("once some have ended")
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

type replyBuffer [64 << 10]byte

var replyBuffers = &bufferPool{sync.Pool{New: func() any { return new(replyBuffer) }}}

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte  { return p.pool.Get().(*replyBuffer)[:] }
func (p *bufferPool) Put(b []byte) { p.pool.Put((*replyBuffer)(b)) }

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
