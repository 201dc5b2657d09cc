package egress_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	patience = 20 * time.Second
	secret   = "s3cr3t/t0ken+value"
	// publicIP is only ever handed to a rig's dialer, which reaches nothing but its mock.
	publicIP = "11.0.0.1"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func await[T any](t *testing.T, c <-chan T, what string) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		t.Fatalf("still waiting for %s", what)
	}
	return v
}

func listen(t *testing.T, serve func(*net.TCPConn)) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	var served sync.WaitGroup
	served.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			served.Go(func() {
				defer conn.Close()
				defer context.AfterFunc(t.Context(), func() { conn.Close() })()
				serve(conn.(*net.TCPConn))
			})
		}
	})
	t.Cleanup(func() { listener.Close(); served.Wait() })
	return listener.Addr().String()
}

func echo(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }

// serveTLS starts an origin, and returns its address and the root that vouches for it.
func serveTLS(t *testing.T, handler http.HandlerFunc) (mock string, root []byte) {
	ca := testregistry.NewCA(t)
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Certificate(t, "api.test", "other.test", "proxy.test")}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), ca.PEM()
}

type record struct {
	Decision, Host, Rule, Lane, Reason string
	Port                               int
	Sent                               int `json:"bytes_sent"`
	Received                           int `json:"bytes_received"`
}

// A rig is one scope of a broker whose every dial, whatever its address, goes to one mock on loopback.
type rig struct {
	*egress.Scope
	t       *testing.T
	broker  *egress.Broker
	proxy   string
	records chan record

	mu                sync.Mutex
	resolved, dialled []string
}

// newRig resolves every name to answers, or else to publicIP, except that those in .invalid do not resolve.
func newRig(t *testing.T, cfg egress.Config, mock string, answers ...string) *rig {
	r := &rig{t: t}
	if answers == nil {
		answers = []string{publicIP}
	}
	cfg.Resolve = func(_ context.Context, name string) (ips []netip.Addr, err error) {
		if r.note(&r.resolved, name); strings.HasSuffix(name, ".invalid") {
			return nil, errors.New("no such host")
		}
		for _, answer := range answers {
			ips = append(ips, netip.MustParseAddr(answer))
		}
		return ips, nil
	}
	if cfg.Dial == nil {
		cfg.Dial = func(_ context.Context, to netip.AddrPort) (net.Conn, error) {
			r.note(&r.dialled, to.String())
			return net.Dial("tcp", mock)
		}
	}
	r.broker = must(egress.New(cfg))
	return r.start(wire.Digest{1})
}

// sibling returns another scope of the same broker.
func (r *rig) sibling() *rig { return (&rig{t: r.t, broker: r.broker}).start(wire.Digest{2}) }

func (r *rig) start(scope wire.Digest) *rig {
	r.records = make(chan record, 1000)
	r.Scope = r.broker.Scope(egress.ScopeOptions{Digest: scope, Log: zerolog.New(r)})
	r.t.Cleanup(r.Close)
	r.proxy = listen(r.t, func(conn *net.TCPConn) {
		r.Serve(r.t.Context(), stream{conn})
		_ = conn.SetDeadline(time.Time{})
		_, _ = io.Copy(io.Discard, conn) // or a reset could overtake the reply
	})
	return r
}

// A stream's Close ends only what it sends, as a guest's does.
type stream struct{ *net.TCPConn }

func (s stream) Close() error { return s.CloseWrite() }

// Write takes the log, and so holds every test to keeping the secret out of it.
func (r *rig) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "s3cr3t") {
		r.t.Errorf("the log holds the secret: %s", line)
	}
	var rec record
	err := json.Unmarshal(line, &rec)
	r.records <- rec
	return len(line), err
}

func (r *rig) note(list *[]string, item string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*list = append(*list, item)
}

func (r *rig) wantNoted(list *[]string, want ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(*list, want) {
		r.t.Errorf("resolved %q and dialled %q, want %q", r.resolved, r.dialled, want)
	}
}

// wantRecord waits for the next record with this decision.
func (r *rig) wantRecord(decision, rule string) record {
	r.t.Helper()
	for {
		if rec := await(r.t, r.records, decision+" by "+rule); rec.Decision == decision {
			if rec.Rule != rule {
				r.t.Errorf("record = %+v, want the rule %s", rec, rule)
			}
			return rec
		}
	}
}

type proxied struct {
	*net.TCPConn
	in *bufio.Reader
}

func (c proxied) Read(p []byte) (int, error) { return c.in.Read(p) }

func (r *rig) open(text string) proxied {
	conn := must(net.Dial("tcp", r.proxy)).(*net.TCPConn)
	r.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	must(io.WriteString(conn, text))
	return proxied{conn, bufio.NewReader(conn)}
}

func (r *rig) ask(text string, status int) proxied {
	r.t.Helper()
	conn := r.open(text)
	reply, err := http.ReadResponse(conn.in, nil)
	if err != nil || reply.StatusCode != status {
		r.t.Fatalf("%.60q = %v, %v, want %d", text, reply, err, status)
	}
	return conn
}

func (r *rig) connect(target string, status int) proxied {
	r.t.Helper()
	return r.ask("CONNECT "+target+" HTTP/1.1\r\n\r\n", status)
}

func trusting(roots []byte, name string) *tls.Config {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(roots)
	return &tls.Config{RootCAs: pool, ServerName: name}
}

// client trusts what the scope's sandbox would.
func (r *rig) client() *http.Transport {
	transport := &http.Transport{
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: r.proxy}), TLSClientConfig: trusting(r.Roots(), ""),
		DisableCompression: true, ResponseHeaderTimeout: patience,
	}
	r.t.Cleanup(transport.CloseIdleConnections)
	return transport
}

// send has a request's text reach api.test just as it is written.
func (r *rig) send(line string, headers ...string) (status int, whole string) {
	r.t.Helper()
	conn := tls.Client(r.connect("api.test:443", 200), trusting(r.Roots(), "api.test"))
	defer conn.Close()
	if !slices.ContainsFunc(headers, func(h string) bool { return strings.HasPrefix(h, "Host:") }) {
		headers = append(headers, "Host: api.test")
	}
	must(io.WriteString(conn, line+" HTTP/1.1\r\n"+strings.Join(headers, "\r\n")+"\r\n\r\n"))
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		r.t.Fatalf("%s: %v", line, err)
	}
	defer reply.Body.Close()
	var text strings.Builder
	_ = reply.Header.Write(&text)
	_, _ = io.Copy(&text, reply.Body)
	_ = reply.Trailer.Write(&text)
	return reply.StatusCode, text.String()
}

func allow(hosts ...string) egress.Config {
	cfg := egress.Config{Mode: egress.Allowlist}
	for _, host := range hosts {
		cfg.Allow = append(cfg.Allow, egress.Allowed{Host: host})
	}
	return cfg
}

func ranges(texts ...string) (prefixes []netip.Prefix) {
	for _, text := range texts {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
}
