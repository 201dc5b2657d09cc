package egress_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/netip"
	"net/textproto"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var stars = strings.Repeat("*", len(secret))

type configChange = func(*egress.Config, *egress.Credential)

// inspectAt is inspect for an origin that the test has started itself.
func inspectAt(t *testing.T, mock string, root []byte, change configChange) *inspection {
	return inspect(t, nil, func(cfg *egress.Config, c *egress.Credential) {
		cfg.ExtraRoots = root
		cfg.Dial = func(context.Context, netip.AddrPort) (net.Conn, error) { return net.Dial("tcp", mock) }
		if change != nil {
			change(cfg, c)
		}
	})
}

// inspectOver is inspect for an origin that speaks HTTP up to this version.
func inspectOver(t *testing.T, version int, handler http.HandlerFunc, change configChange) *inspection {
	ca := testregistry.NewCA(t)
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Certificate(t, "api.test")}}
	server.EnableHTTP2, server.Config.ErrorLog = version == 2, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return inspectAt(t, server.Listener.Addr().String(), ca.PEM(), change)
}

func (r *rig) clientOver(version int) *http.Transport {
	client := r.client()
	client.ForceAttemptHTTP2 = version == 2
	return client
}

func newRequest(t *testing.T, method, target string, body io.Reader) *http.Request {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return must(http.NewRequestWithContext(ctx, method, "https://api.test"+target, body))
}

func overEachPair(t *testing.T, test func(t *testing.T, inner, outer int)) {
	for _, pair := range [][2]int{{1, 1}, {1, 2}, {2, 1}, {2, 2}} {
		t.Run(fmt.Sprintf("client %d, origin %d", pair[0], pair[1]), func(t *testing.T) {
			t.Parallel()
			test(t, pair[0], pair[1])
		})
	}
}

func TestHTTP2_EachLegHasItsOwnVersionAndTheSameMask(t *testing.T) {
	t.Parallel()
	overEachPair(t, func(t *testing.T, inner, outer int) {
		in := inspectOver(t, outer, func(w http.ResponseWriter, r *http.Request) {
			key := r.Header.Get("X-Key")
			w.Header().Set("X-Echo", key)
			w.WriteHeader(http.StatusEarlyHints)
			w.Header()["Content-Type"] = nil
			w.Header().Set("Trailer", "X-Announced")
			fmt.Fprintf(w, "%d %s %q %s", r.ProtoMajor, r.RequestURI, r.Header.Get("X-Forwarded-For"), key[:5])
			w.(http.Flusher).Flush()
			fmt.Fprint(w, key[5:])
			w.Header().Set("X-Announced", key)
			w.Header().Set(http.TrailerPrefix+"X-Late", key)
		}, nil)
		const target = "/a%2fb?c=1;d=%zz"
		request := newRequest(t, http.MethodGet, target, nil)
		request = request.WithContext(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{
			Got1xxResponse: func(status int, h textproto.MIMEHeader) error {
				return fmt.Errorf("got an unmasked %d with %v", status, h)
			},
		}))
		reply := must(in.clientOver(inner).RoundTrip(request))
		defer reply.Body.Close()
		if got, want := string(must(io.ReadAll(reply.Body))), fmt.Sprintf(`%d %s "" %s`, outer, target, stars); got != want || reply.ProtoMajor != inner {
			t.Errorf("the reply is %q in %s, want %q", got, reply.Proto, want)
		}
		if reply.Header.Get("X-Echo") != stars || reply.Trailer.Get("X-Announced") != stars || reply.Trailer.Get("X-Late") != stars || reply.Header["Content-Type"] != nil {
			t.Errorf("header = %v and trailer = %v, want each echo masked and no type", reply.Header, reply.Trailer)
		}
		in.wantNotice("the echo", wire.NoticeSecretMasked)
	})
}

func TestHTTP2_RangesGzipRedirectsAndLimitsHold(t *testing.T) {
	t.Parallel()
	overEachPair(t, func(t *testing.T, inner, outer int) {
		in := inspectOver(t, outer, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			switch r.URL.Path {
			case "/gzip":
				w.Header().Set("Content-Encoding", "gzip")
				fmt.Fprint(w, compress(secret))
			case "/redirect":
				w.Header().Set("Location", "https://other.test/")
				w.WriteHeader(http.StatusFound)
			default:
				http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader("<"+secret+">"))
			}
		}, func(c *egress.Config, _ *egress.Credential) { c.Limits.BodyBytes = 1000 })
		client := in.clientOver(inner)
		for _, c := range []struct {
			change func(*http.Request)
			want   string
		}{
			{func(r *http.Request) { r.Header.Set("Range", "bytes=0-3") }, "206 <***"},
			{func(r *http.Request) { r.URL.Path = "/gzip" }, "200 " + stars},
			{func(r *http.Request) { r.URL.Path = "/redirect" }, "302 "},
			{func(r *http.Request) { r.Host = "other.test" }, "421 Access"},
			{func(r *http.Request) { r.Method = http.MethodTrace }, "403 Access"},
			{func(r *http.Request) {
				r.Method, r.Body = http.MethodPut, io.NopCloser(strings.NewReader(strings.Repeat("x", 1001)))
			}, "403 Access to api.test was denied by the rule body_limit"},
		} {
			request := newRequest(t, http.MethodGet, "/", nil)
			c.change(request)
			reply := must(client.RoundTrip(request))
			if got := fmt.Sprintf("%d %s", reply.StatusCode, must(io.ReadAll(reply.Body))); !strings.HasPrefix(got, c.want) {
				t.Errorf("the reply is %q, want %q", got, c.want)
			}
			reply.Body.Close()
		}
	})
}

func TestHTTP2_ABrokenReplyEndsOnlyItsOwnStream(t *testing.T) {
	t.Parallel()
	in := inspectOver(t, 2, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		_, _ = io.Copy(w, r.Body)
	}, nil)
	in.store("short")
	client := in.clientOver(2)
	body, feed := io.Pipe()
	open := must(client.RoundTrip(newRequest(t, http.MethodPost, "/", body)))
	defer open.Body.Close()

	broken := must(client.RoundTrip(newRequest(t, http.MethodPost, "/", strings.NewReader("a short one"))))
	defer broken.Body.Close()
	if got, err := io.ReadAll(broken.Body); err == nil || strings.Contains(string(got), "short") {
		t.Errorf("the reply with the secret = %q, %v, want an error", got, err)
	}
	in.wantRecord("deny", "credentials")

	fmt.Fprint(feed, "fine")
	feed.Close()
	if got, err := io.ReadAll(open.Body); string(got) != "fine" || err != nil {
		t.Errorf("the other stream = %q, %v", got, err)
	}
}

func TestHTTP2_StreamsCountAgainstTheScope(t *testing.T) {
	t.Parallel()
	in := inspectOver(t, 2, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}, func(c *egress.Config, _ *egress.Credential) { c.Limits.Connections = 2 })
	client := in.clientOver(2)
	for _, want := range []int{http.StatusOK, http.StatusOK, http.StatusTooManyRequests} {
		reply := must(client.RoundTrip(newRequest(t, http.MethodGet, "/", nil)))
		defer reply.Body.Close()
		if reply.StatusCode != want {
			t.Errorf("status = %d, want %d", reply.StatusCode, want)
		}
	}
	in.wantRecord("deny", "request_limit")
}

func TestHTTP2_RefusalsThatAreNotReadDoNotPileUp(t *testing.T) {
	t.Parallel()
	in := inspectOver(t, 2, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}, func(c *egress.Config, _ *egress.Credential) { c.Limits.Connections = 2 })
	client := in.clientOver(2)
	client.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 1} // so each refusal waits for its reader
	for _, want := range []int{http.StatusOK, http.StatusOK, http.StatusTooManyRequests, http.StatusTooManyRequests} {
		reply := must(client.RoundTrip(newRequest(t, http.MethodGet, "/", nil)))
		defer reply.Body.Close()
		if reply.StatusCode != want {
			t.Fatalf("status = %d, want %d", reply.StatusCode, want)
		}
	}
	if reply, err := client.RoundTrip(newRequest(t, http.MethodPost, "/", io.MultiReader())); err == nil {
		reply.Body.Close()
		t.Errorf("the fifth request got %s, want the connection to end", reply.Status)
	}
	for range 3 {
		in.wantRecord("deny", "request_limit")
	}
}

func TestHTTP2_DownloadOnlyHolds(t *testing.T) {
	t.Parallel()
	in := downloading(t, nil)
	client := in.clientOver(2)
	for _, c := range []struct {
		method, query string
		body          io.Reader
		want          int
	}{
		{http.MethodGet, "", nil, http.StatusOK},
		{http.MethodGet, "", io.MultiReader(strings.NewReader("work")), http.StatusForbidden},
		{http.MethodPut, "", strings.NewReader("work"), http.StatusForbidden},
		{http.MethodGet, "a HTTP/1.0", nil, http.StatusBadRequest},
	} {
		request := newRequest(t, c.method, "/tool", c.body)
		request.URL.RawQuery = c.query
		reply := must(client.RoundTrip(request))
		must(io.ReadAll(reply.Body))
		reply.Body.Close()
		if reply.StatusCode != c.want || reply.ProtoMajor != 2 {
			t.Errorf("%s ?%s = %s %d, want %d", c.method, c.query, reply.Proto, reply.StatusCode, c.want)
		}
	}
	if len(in.seen) != 1 {
		t.Errorf("the origin got %d requests, want 1", len(in.seen))
	}
}
