package e2e

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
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
	"github.com/sandyard-project/sandyard/pkg/wire"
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

// execute runs code in the sandbox that the client has entered.
func (c webClient) execute(language, code string) (stdout, stderr string, raised wire.Exception) {
	c.t.Helper()
	body, err := json.Marshal(map[string]string{"language": language, "code": code})
	check(c.t, err)
	for line := range strings.Lines(c.want(http.StatusOK, "POST", "/execute", string(body))) {
		switch event := parse[struct{ Type, Text string }](c.t, line); event.Type {
		case "stdout":
			stdout += event.Text
		case "stderr":
			stderr += event.Text
		case "error":
			raised = parse[wire.Exception](c.t, line)
		}
	}
	return stdout, stderr, raised
}

func (c webClient) bash(command string) string {
	c.t.Helper()
	stdout, stderr, _ := c.execute("bash", command)
	wantEqual(c.t, "the stderr of "+command, stderr, "")
	return stdout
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
	f := startedFleet(t, "profiles: {default: {policy: {disk_mb: 77}}}")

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

	t.Run("FileCallsReachAllThatACommandCan", func(t *testing.T) {
		t.Parallel()
		c := newWebClient(t, f).enter()
		call := func(status int, method, body string) e2bapi.FileReply {
			t.Helper()
			return parse[e2bapi.FileReply](t, c.want(status, "POST", e2bapi.FilesystemService+method, body))
		}
		home := strings.TrimSpace(c.bash("echo ~"))
		wantContains(t, c.want(http.StatusOK, "POST", "/files?path=~/d/f", "one"), `"path":"`+home+`/d/f"`)
		c.bash("chmod 750 ~/d/f; ln -s ~/d/f link; ln -s nowhere ~/d/dangling; ln -s . ~/d/loop; mkdir ~/d/sub; touch ~/d/sub/deep")
		c.want(http.StatusOK, "POST", "/files?path=link", "two")
		wantEqual(t, "the file behind the link", c.want(http.StatusOK, "GET", "/files?path=link", ""), "two")
		link := call(http.StatusOK, "Stat", `{"path":"link"}`).Entry
		wantEqual(t, "the link", []string{link.Path, link.Type, link.Permissions, link.SymlinkTarget, link.Owner + "\n"},
			[]string{"/workspace/link", "FILE_TYPE_FILE", "lrwxrwxrwx", home + "/d/f", c.bash("id -un")})

		call(http.StatusOK, "Move", `{"source":"~/d","destination":"/dev/shm/new/d"}`) // to another mount
		var listed []string
		for _, e := range call(http.StatusOK, "ListDir", `{"path":"/dev/shm/new","depth":2}`).Entries {
			listed = append(listed, strings.TrimPrefix(e.Path, "/dev/shm/new/")+" "+strings.TrimPrefix(e.Type, "FILE_TYPE_"))
		}
		wantEqual(t, "the listing", listed, []string{"d DIRECTORY", "d/dangling SYMLINK", "d/f FILE", "d/loop DIRECTORY", "d/sub DIRECTORY"})
		wantEqual(t, "the mode", call(http.StatusOK, "Stat", `{"path":"/dev/shm/new/d/f"}`).Entry.Permissions, "-rwxr-x---")
		call(http.StatusNotFound, "Stat", `{"path":"~/d"}`)
		call(http.StatusConflict, "MakeDir", `{"path":"/dev/shm/new"}`)
		call(http.StatusBadRequest, "MakeDir", `{"path":"/dev/shm/new/d/f"}`)
		call(http.StatusBadRequest, "ListDir", `{"path":"/dev/shm/new/d/f"}`)
		call(http.StatusBadRequest, "Remove", `{"path":"/workspace"}`)
		c.want(http.StatusBadRequest, "GET", "/files?path=/dev/shm/new", "")
		c.want(http.StatusBadRequest, "POST", "/files?path=/usr/f", "")
		wantContains(t, c.want(http.StatusOK, "GET", "/files?path=/proc/self/status", ""), "Pid:")
		for range 2 {
			call(http.StatusOK, "Remove", `{"path":"/dev/shm/new"}`)
		}
		wantEqual(t, "what is left", c.bash("ls -A /dev/shm /workspace"), "/dev/shm:\n\n/workspace:\nlink\n")
	})

	t.Run("LimitsAndExceptionsAreTyped", func(t *testing.T) {
		t.Parallel()
		c := newWebClient(t, f)
		wantEqual(t, "the disk", parse[e2bapi.Sandbox](t, c.want(http.StatusCreated, "POST", "/sandboxes", "{}")).DiskSizeMB, 77)
		// The message reads like the end of another traceback.
		const message = "a\n  File \"b\", line 1\nKeyError: c"
		stdout, stderr, raised := c.enter().execute("python", fmt.Sprintf("import sys; print('note', file=sys.stderr); raise ValueError(%q)", message))
		wantEqual(t, "the reply", []string{stdout, stderr, raised.Name, raised.Value}, []string{"", "note\n", "ValueError", message})
		wantContains(t, raised.Traceback, "<cell 1>")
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

func TestGateway_RefusesOnlyFileCallsOnAnOlderFleet(t *testing.T) {
	t.Parallel()
	c := newWebClient(t, startedFleet(t, "worker: {max_protocol: 6}")).enter()
	wantEqual(t, "stdout", c.bash("echo hello | tee f"), "hello\n")
	wantContains(t, c.want(http.StatusNotImplemented, "GET", "/files?path=f", ""), "unsupported_protocol")
}
