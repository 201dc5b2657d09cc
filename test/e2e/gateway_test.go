package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

// A webClient sends the same headers with each request. test/gateway has what E2B's SDKs send.
type webClient struct {
	t       *testing.T
	url     string
	headers []string // a name, then its value
	next    http.RoundTripper
}

func (c webClient) with(headers ...string) webClient {
	c.headers = append(headers, c.headers...)
	return c
}

func (c webClient) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	for i := len(c.headers) - 2; i >= 0; i -= 2 {
		if r.Header.Set(c.headers[i], c.headers[i+1]); c.headers[i] == "Host" {
			r.Host = c.headers[i+1]
		}
	}
	return c.next.RoundTrip(r)
}

func (c webClient) want(status int, method, path, body string) string {
	c.t.Helper()
	r, err := http.NewRequestWithContext(c.t.Context(), method, c.url+path, strings.NewReader(body))
	check(c.t, err)
	r.Header.Set("Content-Type", "application/json")
	reply, err := c.RoundTrip(r)
	check(c.t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if check(c.t, err); reply.StatusCode != status {
		c.t.Fatalf("%s %s gave %d %s, want %d", method, path, reply.StatusCode, text, status)
	}
	return string(text)
}

// enter makes a sandbox, and returns a client with its token.
func (c webClient) enter() webClient {
	s := parse[e2bapi.Sandbox](c.t, c.want(http.StatusCreated, "POST", "/sandboxes", `{"templateID":"base"}`))
	return c.with(e2bapi.HeaderAccessToken, s.EnvdAccessToken, e2bapi.HeaderSandbox, s.SandboxID)
}

func newWebClient(t *testing.T, f *providertest.Fleet, flags ...string) webClient {
	keys := filepath.Join(t.TempDir(), "keys")
	url := rig.Gateway(t, f.Command("gateway", append(flags, "--api-key-file", keys)...))
	info, err := os.Stat(keys)
	check(t, err)
	wantEqual(t, "the mode of the new key's file", info.Mode(), 0o600)
	return webClient{t, url, []string{"Authorization", "Bearer " + strings.TrimSpace(readFile(t, keys))}, &http.Transport{}}
}

func TestGateway(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")

	t.Run("RefusesStrangersAndBadRequests", func(t *testing.T) {
		t.Parallel()
		c := newWebClient(t, f, "--allow-origin", "https://app.example.com")
		for _, path := range []string{"/v2/sandboxes", "/mcp"} {
			c.with("Authorization", "").want(http.StatusUnauthorized, "POST", path, "{}")
			c.with("Origin", "https://other.example.com").want(http.StatusForbidden, "POST", path, "{}")
			c.with("Host", "rebound.example.com").want(http.StatusForbidden, "POST", path, "{}")
			c.with("Sandyard-User", "").want(http.StatusBadRequest, "POST", path, "{}")
		}
		c.with("Origin", "https://app.example.com").want(http.StatusOK, "GET", "/v2/sandboxes", "")
		c.want(http.StatusCreated, "POST", "/sandboxes", "{}"+strings.Repeat(" ", 4<<20-2))
		c.want(http.StatusRequestEntityTooLarge, "POST", "/sandboxes", "{}"+strings.Repeat(" ", 4<<20-1))
		for body, why := range map[string]string{
			`{"timeout":-1}`: "lifetime", `{"volumeMounts":[]}`: "volumeMounts", `{} {}`: "malformed",
			`{"allow_internet_access":false,"network":{"allowOut":["a b"]}}`: "a b",
		} {
			wantContains(t, c.want(http.StatusBadRequest, "POST", "/sandboxes", body), why)
		}

		one, other := c.enter(), c.enter()
		one.want(http.StatusNoContent, "GET", "/health", "")
		one.with(other.headers[:2]...).want(http.StatusUnauthorized, "GET", "/health", "")
		_, signature, _ := strings.Cut(one.headers[1], ".")
		one.with(e2bapi.HeaderAccessToken, "eyJ1IjoiYW5uIn0."+signature).want(http.StatusUnauthorized, "GET", "/health", "") // as the user ann

		one.want(http.StatusOK, "POST", "/files?path=kept", "old")
		one.with("Content-Type", "multipart/form-data; boundary=b").want(http.StatusBadRequest, "POST", "/files?path=kept", "--b\r\n\r\ncut sho")
		wantEqual(t, "the file", one.want(http.StatusOK, "GET", "/files?path=kept", ""), "old")
	})

	t.Run("AWatcherCanBePolled", func(t *testing.T) {
		t.Parallel()
		c := newWebClient(t, f).enter()
		const service = e2bapi.FilesystemService
		c.want(http.StatusNotFound, "POST", service+"CreateWatcher", `{"path":"missing"}`)
		watcher := c.want(http.StatusOK, "POST", service+"CreateWatcher", `{"path":"."}`)
		c.want(http.StatusOK, "POST", service+"MakeDir", `{"path":"new"}`)
		providertest.Eventually(t, "the event", func() bool {
			return c.want(http.StatusOK, "POST", service+"GetWatcherEvents", watcher) == `{"events":[{"name":"new","type":"EVENT_TYPE_CREATE"}]}`
		})
		wantEqual(t, "the events since", c.want(http.StatusOK, "POST", service+"GetWatcherEvents", watcher), "{}")
		c.want(http.StatusOK, "POST", service+"RemoveWatcher", watcher)
		c.want(http.StatusNotFound, "POST", service+"GetWatcherEvents", watcher)
	})

	t.Run("ServesMCPOverTLS", func(t *testing.T) {
		t.Parallel()
		ca, dir := testregistry.NewCA(t), t.TempDir()
		certificate := ca.Certificate(t)
		key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
		check(t, err)
		save := func(kind string, der []byte) string {
			return writeFile(t, dir, kind, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
		}
		c := newWebClient(t, f, "--tls-cert", save("CERTIFICATE", certificate.Certificate[0]), "--tls-key", save("PRIVATE KEY", key))
		c.next = ca.Transport(t)
		as := func(user string) model {
			transport := &sdk.StreamableClientTransport{Endpoint: c.url + "/mcp", HTTPClient: &http.Client{Transport: c.with("Sandyard-User", user, "Sandyard-Session", "chat")}}
			session, err := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, nil).Connect(t.Context(), transport, nil)
			check(t, err)
			t.Cleanup(func() { session.Close() })
			return model{ClientSession: session, t: t}
		}
		as("ann").cell("x = 6")
		wantEqual(t, "ann's value", as("ann").cell("x * 7").Value, "42")
		wantEqual(t, "bob's", as("bob").cell("'x' in dir()").Value, "False")
	})
}
