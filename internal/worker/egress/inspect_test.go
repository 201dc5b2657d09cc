package egress_test

import (
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var fleetSecret = []byte("0123456789abcdef")

// An inspection is a rig whose api.test has a credential, with a job running.
type inspection struct {
	*rig
	file   string
	seen   chan http.Header // by the origin
	endJob func() []wire.Notice
}

func inspect(t *testing.T, handler http.HandlerFunc, change func(*egress.Config, *egress.Credential)) *inspection {
	in := &inspection{file: filepath.Join(t.TempDir(), "secret"), seen: make(chan http.Header, 100)}
	mock, root := serveTLS(t, func(w http.ResponseWriter, r *http.Request) {
		if in.seen <- r.Header; handler != nil {
			handler(w, r)
		}
	})
	cfg := allow("api.test", "other.test")
	cfg.Secret, cfg.ExtraRoots = fleetSecret, root
	cfg.Credentials = []egress.Credential{{Host: "api.test", Header: "X-Key", ValueFile: in.file}}
	if change != nil {
		change(&cfg, &cfg.Credentials[0])
	}
	in.rig = newRig(t, cfg, mock)
	in.store(secret + "\n")
	in.endJob = in.BeginJob()
	return in
}

func (in *inspection) store(text string) {
	if err := os.WriteFile(in.file, []byte(text), 0o600); err != nil {
		in.t.Fatal(err)
	}
}

// wantSent checks what the origin gets in a header of which the client sends its own copy.
func (in *inspection) wantSent(path, header, want string) {
	in.t.Helper()
	if status, text := in.send("GET "+path, header+": own"); status != http.StatusOK {
		in.t.Fatalf("GET %s = %d %q, want 200", path, status, text)
	}
	if got := strings.Join((<-in.seen).Values(header), ","); got != want {
		in.t.Errorf("GET %s: the origin got %s: %q, want %q", path, header, got, want)
	}
}

func (in *inspection) wantRefused(rule string, want int, line string, headers ...string) {
	in.t.Helper()
	if status, text := in.send(line, headers...); status != want || len(in.seen) > 0 {
		in.t.Fatalf("%s %q = %d %q, and the origin got %d requests; want %d and none", line, headers, status, text, len(in.seen), want)
	}
	in.wantRecord("deny", rule)
}

func TestNew_RefusesABadConfiguration(t *testing.T) {
	t.Parallel()
	for want, change := range map[string]func(*egress.Config, *egress.Credential){
		"not a wildcard":       func(_ *egress.Config, c *egress.Credential) { c.Host = "*.api.test" },
		"header or basic_user": func(_ *egress.Config, c *egress.Credential) { c.BasicUser = "u" },
		"value_file or":        func(_ *egress.Config, c *egress.Credential) { c.ValueEnv = "" },
		"can carry a secret":   func(_ *egress.Config, c *egress.Credential) { c.Header = "Host" },
		"dot segment":          func(_ *egress.Config, c *egress.Credential) { c.Paths = []string{"/a/../b"} },
		"fleet secret":         func(c *egress.Config, _ *egress.Credential) { c.Secret = nil },
		"no PEM certificate":   func(c *egress.Config, _ *egress.Credential) { c.ExtraRoots = []byte("text") },
		"negative":             func(c *egress.Config, _ *egress.Credential) { c.Limits.Idle = -1 },
		"needs a name":         func(c *egress.Config, _ *egress.Credential) { c.Allow = allow("*.10.0.0.1").Allow },
		"http:// or https://":  func(c *egress.Config, _ *egress.Credential) { c.UpstreamProxy = &url.URL{Scheme: "socks5"} },
	} {
		cfg := egress.Config{Secret: fleetSecret, Credentials: []egress.Credential{{Host: "api.test", Header: "X-Key", ValueEnv: "KEY"}}}
		change(&cfg, &cfg.Credentials[0])
		if _, err := egress.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("New error = %v, want %q in it", err, want)
		}
	}
}

func TestRoots_AreTheSameOnEveryWorkerAndUselessInAnotherScope(t *testing.T) {
	t.Parallel()
	roots := inspect(t, nil, func(c *egress.Config, _ *egress.Credential) { c.ExtraRoots = nil }).Roots()
	restarted := inspect(t, nil, nil)
	if !bytes.HasPrefix(restarted.Roots(), roots) || bytes.Contains(roots, []byte("KEY-----")) {
		t.Errorf("roots = %s and then %s, want the same certificate and no key", roots, restarted.Roots())
	}
	otherFleet := inspect(t, nil, func(c *egress.Config, _ *egress.Credential) { c.Secret = bytes.ToUpper(fleetSecret) })
	for name, r := range map[string]*rig{"same scope": restarted.rig, "other scope": restarted.sibling(), "other fleet": otherFleet.rig} {
		if err := tls.Client(r.connect("api.test", 200), trusting(roots, "api.test")).Handshake(); (err == nil) != (name == "same scope") {
			t.Errorf("handshake in the %s: %v", name, err)
		}
	}
	if got := newRig(t, allow("api.test"), "").Roots(); got != nil {
		t.Errorf("roots with nothing inspected = %s, want none", got)
	}
}

func TestExtraRoots_VouchForOriginsAndCarryNoKey(t *testing.T) {
	t.Parallel()
	in := inspect(t, nil, func(c *egress.Config, _ *egress.Credential) {
		c.ExtraRoots = append(c.ExtraRoots, "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"...)
	})
	if in.wantSent("/", "X-Key", secret); bytes.Contains(in.Roots(), []byte("PRIVATE KEY")) {
		t.Error("the sandbox's roots hold a key")
	}
	in = inspect(t, nil, func(c *egress.Config, _ *egress.Credential) { c.ExtraRoots = nil })
	if status, text := in.send("GET /"); status != 502 || !strings.Contains(text, "does not trust") || len(in.seen) > 0 {
		t.Errorf("an untrusted origin = %d %q, want 502 and no request", status, text)
	}
}

func TestCredential_ReplacesTheClientsOwn(t *testing.T) {
	t.Setenv("EGRESS_TEST_SECRET", secret)
	in := inspect(t, nil, func(cfg *egress.Config, _ *egress.Credential) {
		cfg.Credentials = append(cfg.Credentials, egress.Credential{Host: "api.test", BasicUser: "git", ValueEnv: "EGRESS_TEST_SECRET"})
	})
	in.wantSent("/", "X-Key", secret)
	in.wantSent("/", "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("git:"+secret)))
	in.wantSent("/", "X-Forwarded-Host", "")
	if got := in.wantRecord("allow", "api.test"); got.Lane != "inspected" || got.Sent == 0 || got.Received == 0 {
		t.Errorf("record = %+v, want the inspected lane and bytes each way", got)
	}

	must(in.client().RoundTrip(must(http.NewRequest(http.MethodGet, "https://other.test/", nil)))).Body.Close()
	if got := <-in.seen; got.Get("X-Key")+got.Get("Authorization") != "" {
		t.Errorf("another host got %v", got)
	}
}

func TestCredential_GoesOnlyUnderItsPaths(t *testing.T) {
	t.Parallel()
	in := inspect(t, nil, func(_ *egress.Config, c *egress.Credential) { c.Paths = []string{"/org/repo", "/v1/"} })
	for _, path := range []string{"/org/repo", "/org/repo/a?b=../c", "/v1/", "/v1/@scope%2fname", "/v1/a..b"} {
		in.wantSent(path, "X-Key", secret)
	}
	for _, path := range []string{
		"/", "/v1", "/org/repo2", "/ORG/repo", "/x?/org/repo", "//org/repo", "/org%2frepo", "/v1/../x", "/v1/%2e%2e/x",
		"/v1/%252e%252e/x", "/v1/..%2fx", "/v1/..;/x", `/v1/..\x`, "/v1/%00", "/v1/%c0%ae%c0%ae/x",
	} {
		in.wantSent(path, "X-Key", "")
	}
}

func TestCredential_IsReadAfreshAndDeniesWhenMissing(t *testing.T) {
	t.Parallel()
	in := inspect(t, nil, nil)
	in.wantSent("/", "X-Key", secret)
	in.store("rotated")
	in.wantSent("/", "X-Key", "rotated")
	for _, text := range []string{"", " \n", secret + "\nmore", strings.Repeat("x", 16<<10+1)} {
		in.store(text)
		in.wantRefused("credentials", 403, "GET /")
	}
	_ = os.Remove(in.file)
	in.wantRefused("credentials", 403, "GET /")
	if got := in.endJob(); len(got) != 1 || strings.Contains(got[0].Message, secret) || strings.Contains(got[0].Message, in.file) {
		t.Errorf("notices = %v, want one, without the secret or its file", got)
	}
}

func TestCredential_NeedsAJobOfItsOwnScope(t *testing.T) {
	t.Parallel()
	in := inspect(t, nil, nil)
	(&inspection{rig: in.sibling(), seen: in.seen}).wantRefused("credentials", 403, "GET /")
	in.endJob()
	in.wantRefused("credentials", 403, "GET /")

	in = inspect(t, nil, func(_ *egress.Config, c *egress.Credential) { c.WhenIdle = true })
	in.endJob()
	in.wantSent("/", "X-Key", secret)
}

func TestInspect_ObeysTheRulesOfTheTunnel(t *testing.T) {
	t.Parallel()
	inspect(t, nil, func(c *egress.Config, _ *egress.Credential) { c.Allow = nil }).connect("api.test", 403)

	cfg := allow("api.test")
	cfg.Secret, cfg.Credentials = fleetSecret, []egress.Credential{{Host: "api.test", Header: "X-Key", ValueEnv: "UNSET", Paths: []string{"/v1"}}}
	private := &inspection{rig: newRig(t, cfg, "", "10.0.0.1")}
	private.wantRefused("network_allow_private", 403, "GET /")
	private.wantNoted(&private.dialled)

	in := inspect(t, nil, nil)
	if tls.Client(in.connect("api.test", 200), trusting(in.Roots(), "other.test")).Handshake() == nil {
		t.Error("another server name got through")
	}
	in.wantRecord("deny", "server_name")
	in.ask("CONNECT api.test HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n", 200)
	in.wantRecord("deny", "https_only")
}

func TestInspect_RefusesARequestThatCouldCarryTheSecretOff(t *testing.T) {
	t.Parallel()
	in := inspect(t, nil, nil)
	in.wantRefused("host_header", 421, "GET /", "Host: other.test")
	in.wantRefused("host_header", 421, "GET /", "Host: api.test:8443")
	in.wantRefused("host_header", 421, "GET https://other.test/")
	in.wantRefused("host_header", 421, "GET http://api.test/")
	in.wantRefused("inspection", 403, "TRACE /")
	in.wantRefused("inspection", 403, "GET /", "Upgrade: websocket") // with no Connection header
	in.wantRefused("malformed_request", 400, "OPTIONS *")
}

func TestInspect_MasksAnEchoedSecret(t *testing.T) {
	t.Parallel()
	in := inspect(t, func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-Key")
		switch r.URL.Path {
		case "/header":
			w.Header().Set("X-Echo", "<"+key+">")
		case "/trailer":
			w.Header().Set("Trailer", "X-Echo")
			w.WriteHeader(http.StatusOK)
			w.Header().Set("X-Echo", "<"+key+">")
		case "/chunks":
			for _, b := range "<" + key + ">" {
				fmt.Fprintf(w, "%c", b)
				w.(http.Flusher).Flush()
			}
		case "/gzip":
			w.Header().Set("Content-Encoding", "gzip")
			z := gzip.NewWriter(w)
			fmt.Fprintf(z, "<%s>", key)
			z.Close()
		case "/range":
			http.ServeContent(w, r, "echo.txt", time.Time{}, strings.NewReader("<"+key+">"))
		case "/brotli":
			w.Header().Set("Content-Encoding", "br")
			fmt.Fprint(w, key)
		case "/binary":
			w.Header().Set("Content-Type", "application/zip")
			fmt.Fprint(w, key)
		case "/broken":
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				fmt.Fprintf(conn, "%s\r\n\r\n", key)
				conn.Close()
			}
		}
	}, nil)
	masked := "<" + strings.Repeat("*", len(secret)) + ">"
	for path, want := range map[string]string{
		"/header": masked, "/trailer": masked, "/chunks": masked, "/gzip": masked, "/range": "\r\n******",
		"/brotli": "cannot be checked", "/broken": "could not be reached", "/binary": masked[1:len(secret)],
	} {
		if _, got := in.send("GET "+path, "Range: bytes=1-6"); !strings.Contains(got, want) || strings.Contains(got, secret[:6]) {
			t.Errorf("GET %s = %q, want %q", path, got, want)
		}
	}
}

func TestInspect_StreamsBothWaysAndKeepsAlive(t *testing.T) {
	t.Parallel()
	in := inspect(t, func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		for b := make([]byte, 4); ; w.(http.Flusher).Flush() {
			if _, err := io.ReadFull(r.Body, b); err != nil {
				return
			}
			_, _ = w.Write(b)
		}
	}, nil)
	client := in.client()
	client.MaxConnsPerHost = 1
	for range 3 {
		reply := must(client.RoundTrip(must(http.NewRequest(http.MethodGet, "https://api.test/", nil))))
		must(io.ReadAll(reply.Body))
		reply.Body.Close()
	}
	if in.wantNoted(&in.dialled, publicIP+":443"); len(in.records) > 0 {
		t.Errorf("a connection has ended: %+v", <-in.records)
	}

	body, feed := io.Pipe()
	defer feed.Close()
	defer time.AfterFunc(patience, func() { feed.Close() }).Stop()
	go fmt.Fprint(feed, "ping")
	reply := must(client.RoundTrip(must(http.NewRequest(http.MethodPost, "https://api.test/", body))))
	defer reply.Body.Close()
	for got := make([]byte, 4); string(got) != "pong"; fmt.Fprint(feed, "pong") {
		if _, err := io.ReadFull(reply.Body, got); err != nil {
			t.Fatalf("the reply does not follow the request as it is sent: %v", err)
		}
	}
}

func TestInspect_CapsEachBody(t *testing.T) {
	t.Parallel()
	const limit = 1000
	in := inspect(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.URL.Path == "/streamed-reply" {
			w.(http.Flusher).Flush()
		}
		fmt.Fprint(w, r.URL.RawQuery)
	}, func(c *egress.Config, _ *egress.Credential) { c.Limits.BodyBytes = limit })
	client := in.client()
	for _, size := range []int{limit, limit + 1} {
		text := strings.Repeat("x", size)
		for path, body := range map[string]io.Reader{
			"/upload": strings.NewReader(text), "/streamed-upload": io.MultiReader(strings.NewReader(text)),
			"/reply?" + text: nil, "/streamed-reply?" + text: nil,
		} {
			reply := must(client.RoundTrip(must(http.NewRequest(http.MethodPost, "https://api.test"+path, body))))
			_, err := io.ReadAll(reply.Body)
			reply.Body.Close()
			if passed := err == nil && reply.StatusCode == http.StatusOK; passed != (size == limit) {
				t.Fatalf("%.20s of %d bytes = %d, %v", path, size, reply.StatusCode, err)
			}
			if size > limit {
				in.wantRecord("deny", "body_limit")
			}
		}
	}
}
