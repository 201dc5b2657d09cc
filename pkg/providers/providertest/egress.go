package providertest

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var egressChecks = checks{
	"OnlyAllowedHostsAreReached":      inWorld((*world).allowlist),
	"AStreamIsNotBuffered":            inWorld((*world).streaming),
	"ASecretIsUsedAndNeverSeen":       inWorld((*world).secrecy),
	"ASessionsOwnSecretIsItsAlone":    inWorld((*world).sessionSecret),
	"InjectionOutlivesTheWorker":      inWorld((*world).restart),
	"OneScopesTrustIsNotAnothers":     inWorld((*world).scopes),
	"AnIdleSandboxCannotUseTheSecret": inWorld((*world).idle),
}

var unbrokeredChecks = checks{"CredentialsAreRefused": (*suite).refusesCredentials}

// A world is a fleet and three origins: one tunnelled, one that gets a secret, and one that is not allowed.
type world struct {
	fleet                      *Fleet
	tunnelled, api, forbidden  *testregistry.Server
	secret, secretFile, config string
	// proceed lets /events send its rest.
	proceed chan struct{}
	payload []byte
}

func inWorld(check func(*world, *testing.T, *Session)) func(*suite, *testing.T) {
	return func(s *suite, t *testing.T) {
		w := newWorld(s, t)
		check(w, t, w.fleet.Session(t, "default"))
	}
}

func (s *suite) refusesCredentials(t *testing.T) {
	w := newWorld(s, t)
	w.fleet.Configure(t, strings.Replace(w.config, "strict: false", "strict: true", 1))
	w.fleet.Submit(t, "run", "--", "true").WantStatus(125).WantInStderr(string(wire.CodePolicyUnenforceable), "credentials")
}

func newWorld(s *suite, t *testing.T) *world {
	w := &world{secret: rand.Text(), secretFile: filepath.Join(t.TempDir(), "token"), proceed: make(chan struct{}, 1), payload: make([]byte, 4<<20)}
	rand.Read(w.payload)
	must(t, statedir.Write(w.secretFile, []byte(w.secret+"\n")))
	ca := testregistry.NewCA(t)
	w.tunnelled, w.api, w.forbidden = ca.Serve(t, w), ca.Serve(t, w), ca.Serve(t, w)
	w.config = fmt.Sprintf("egress: {ca_file: %q}\n", ca.File()) + s.config(map[string]string{"default": fmt.Sprintf(
		"policy: {strict: false, network_egress: allowlist, network_allow: [%q, %q], network_allow_private: [127.0.0.1/32], "+
			"credentials: [{host: %[2]q, header: X-Token, value_file: %q}]}", w.tunnelled.Host, w.api.Host, w.secretFile)})
	w.fleet = NewFleet(t, s.Bin, w.config, s.Env...)
	return w
}

func (w *world) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	token := r.Header.Get("X-Token")
	switch r.URL.Path {
	case "/events":
		_, _ = io.WriteString(out, "first\n")
		_ = http.NewResponseController(out).Flush()
		select {
		case <-w.proceed:
			_, _ = out.Write(w.payload)
		case <-r.Context().Done():
		}
	case "/echo":
		out.Header().Set("X-Echo", token)
		_, _ = io.WriteString(out, "you sent "+token)
	default:
		stored, _ := os.ReadFile(w.secretFile)
		_, _ = fmt.Fprint(out, "authorised: ", token+"\n" == string(stored))
	}
}

// fetchSource defines get, which prints a reply's body, or what went wrong.
const fetchSource = `
import hashlib, os, sys, time, urllib.request
def get(url, **headers):
    try:
        print(urllib.request.urlopen(urllib.request.Request(url, headers=headers)).read().decode())
    except OSError as error:
        print("failed:", error)
`

func fetch(format string, args ...any) client.Action {
	return python(fetchSource + fmt.Sprintf(format, args...))
}

func wantPrinted(t *testing.T, box *Session, action client.Action, want string) {
	t.Helper()
	if r := box.Do(action, client.Options{}); string(r.Stdout) != want {
		t.Fatalf("got %s\nwant stdout %q", describe(r), want)
	}
}

func (w *world) allowlist(t *testing.T, box *Session) {
	wantPrinted(t, box, fetch("get(%q)", w.tunnelled.URL), "authorised: false\n")

	r := box.Do(fetch("get(%q)", w.forbidden.URL), client.Options{})
	name, _, _ := strings.Cut(w.forbidden.Host, ":")
	if message := wantNotice(t, r, wire.NoticeEgressDenied); !strings.Contains(message, name) || !strings.Contains(message, "network_allow") {
		t.Errorf("the notice is %q, want it to name the host and the rule", message)
	}
	if seen := w.forbidden.Requests().Connections; seen > 0 {
		t.Errorf("the origin that is not allowed saw %d connections", seen)
	}
	Eventually(t, "both decisions to be audited", func() bool { return len(w.fleet.Log(t, "egress")) == 2 })
	for _, record := range w.fleet.Log(t, "egress") {
		if record["scope"] != box.Scope().String() || record["host"] == nil || record["rule"] == nil {
			t.Errorf("the audit record %v lacks its scope, host or rule", record)
		}
	}

	wantPrinted(t, box, fetch(`
import http.server, threading
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
open("page", "w").write("inside")
get(f"http://localhost:{server.server_port}/page")`), "inside\n")
}

func (w *world) streaming(t *testing.T, box *Session) {
	for _, origin := range []*testregistry.Server{w.tunnelled, w.api} {
		// The rest is sent only once the job has printed the first event.
		first := true
		r := box.Do(fetch(`
reply = urllib.request.urlopen(%q)
print(reply.readline().decode(), end="")
print(hashlib.sha256(reply.read()).hexdigest())`, origin.URL+"/events"), client.Options{Stdout: onWrite(func() {
			if first {
				first = false
				w.proceed <- struct{}{}
			}
		})})
		if want := fmt.Sprintf("first\n%x\n", sha256.Sum256(w.payload)); string(r.Stdout) != want {
			t.Errorf("got %s\nwant stdout %q", describe(r), want)
		}
	}
}

func (w *world) secrecy(t *testing.T, box *Session) {
	wantPrinted(t, box, fetch(`get(%q, **{"X-Token": "the job's own"})`, w.api.URL), "authorised: true\n")
	seen := box.OK(fetch("reply = urllib.request.urlopen(%q)\nprint(reply.headers, reply.read())", w.api.URL+"/echo"))
	if !strings.Contains(seen, "you sent") {
		t.Fatalf("the origin's echo is %q", seen)
	}
	seen += box.OK(client.Command(`env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null; ` +
		`find /tmp /dev/shm /workspace "$HOME" -type f -size -64k -exec cat {} +; head -c 4096 "$SSL_CERT_FILE"; cat '` + w.secretFile + `' 2>/dev/null; true`))
	if strings.Contains(seen, w.secret) || strings.Contains(seen, "PRIVATE KEY") {
		t.Error("the sandbox saw the secret, or a key")
	}
	must(t, filepath.WalkDir(w.fleet.Home, func(path string, entry os.DirEntry, err error) error { // the log and the results too
		if err == nil && entry.Type().IsRegular() {
			if content, _ := os.ReadFile(path); strings.Contains(string(content), w.secret) {
				t.Errorf("the secret is in %s", path)
			}
		}
		return nil
	}))

	must(t, statedir.Write(w.secretFile, []byte("rotated-"+w.secret+"\n")))
	wantPrinted(t, box, fetch("get(%q)", w.api.URL), "authorised: true\n")
	must(t, os.Remove(w.secretFile))
	before := len(w.api.Requests().Requests)
	wantNotice(t, box.Do(fetch("get(%q)", w.api.URL), client.Options{}), wire.NoticeEgressDenied)
	if len(w.api.Requests().Requests) != before {
		t.Error("a request went out without its secret")
	}
}

func (w *world) sessionSecret(t *testing.T, box *Session) {
	w.fleet.Configure(t, strings.Replace(w.config, fmt.Sprintf("value_file: %q", w.secretFile), "name: api, from: session", 1))
	box.OK(client.SetCredential("api", w.secret, 0))
	wantPrinted(t, box, fetch("get(%q)", w.api.URL), "authorised: true\n")
	wantPrinted(t, w.fleet.Session(t, "default"), fetch("get(%q)", w.api.URL), "authorised: false\n")
	w.fleet.KillWorker(t)
	wantPrinted(t, box, fetch("get(%q)", w.api.URL+"/echo"), "you sent "+strings.Repeat("*", len(w.secret))+"\n")
	box.OK(client.RemoveCredential("api"))
	wantPrinted(t, box, fetch("get(%q)", w.api.URL), "authorised: false\n")
}

// restart keeps one process, which has loaded the CA already, running across the kill.
func (w *world) restart(t *testing.T, box *Session) {
	stdin, typist := io.Pipe()
	defer typist.Close()
	box.OK(client.WriteFile("twice.py", fmt.Appendf(nil, "%s\nget(%q)\ninput()\nget(%[2]q)\n", fetchSource, w.api.URL), 0o644))
	job := box.begin("python3 twice.py", client.Options{Stdin: stdin})
	w.fleet.KillWorker(t)
	_, err := io.WriteString(typist, "go\n")
	must(t, err)
	if r := job.wait(); string(r.Stdout) != "authorised: true\nauthorised: true\n" {
		t.Errorf("got %s\nwant both calls authorised", describe(r))
	}
}

func (w *world) scopes(t *testing.T, box *Session) {
	other := w.fleet.Session(t, "default")
	other.OK(client.WriteFile("theirs.pem", []byte(box.OK(client.Command(`sed '/END CERT/q' "$SSL_CERT_FILE"`))), 0o644))
	other.Want(`sed '/END CERT/q' "$SSL_CERT_FILE" > mine.pem`, "")
	const trusting = "os.environ['SSL_CERT_FILE'], os.environ['SSL_CERT_DIR'] = %q, '/nonexistent'\nget(%q)"
	wantPrinted(t, other, fetch(trusting, "mine.pem", w.api.URL), "authorised: true\n")
	if got := other.OK(fetch(trusting, "theirs.pem", w.api.URL)); !strings.Contains(got, "CERTIFICATE_VERIFY_FAILED") {
		t.Errorf("with another scope's CA the job got %q", got)
	}
}

// idle also shows that one scope's running job lends another no credentials.
func (w *world) idle(t *testing.T, box *Session) {
	w.fleet.Session(t, "default").begin("echo busy; sleep 300", client.Options{})
	box.OK(client.WriteFile("later.py", fmt.Appendf(nil,
		"%s\nwhile not os.path.exists('go'): time.sleep(0.05)\nget(%q)\nos.rename('out', 'done')\n", fetchSource, w.api.URL), 0o644))
	box.Want("python3 later.py > out 2>&1 &", "")
	box.OK(client.WriteFile("go", nil, 0o644))
	var r *client.Result
	Eventually(t, "the background process to try", func() bool {
		r = box.Do(client.ReadFile("done"), client.Options{})
		return r.Error == nil
	})
	if !strings.HasPrefix(string(r.Stdout), "failed:") || len(w.api.Requests().Requests) > 0 {
		t.Errorf("between jobs, a process got %q", r.Stdout)
	}
}
