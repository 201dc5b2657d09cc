package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

type question struct {
	ID, Asks, Name, Hash string
	PromotedMS           int64 `json:"promoted_ms"`
}

// decide answers the one question that an extension asks so.
func decide(t *testing.T, c *rig.Cluster, verb, name, asks string) {
	t.Helper()
	list := []string{"approvals", "--json"}
	if verb == "revoke" {
		list = append(list, "--all")
	}
	for _, q := range parse[[]question](t, c.Yardctl(list...).WantStatus(0).Stdout) {
		if q.Name == name && q.Asks == asks {
			c.Yardctl(verb, q.ID).WantStatus(0).WantInStdout(q.Hash)
			return
		}
	}
	t.Fatalf("%s does not ask for %s", name, asks)
}

// extensionOrigin has three words under /open/, and tells /keyed/ whether the secret came.
func extensionOrigin(t *testing.T) (origin *testregistry.Server, config string) {
	ca := testregistry.NewCA(t)
	origin = ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Query().Has("to"):
			http.Redirect(w, r, r.URL.Query().Get("to"), http.StatusFound)
		case r.URL.Path == "/keyed/echo":
			w.Header().Set("Content-Type", "application/octet-stream")
			fmt.Fprint(w, "echo ", r.Header.Get("X-Key"))
		case strings.HasPrefix(r.URL.Path, "/keyed/"):
			fmt.Fprint(w, "keyed: ", r.Header.Get("X-Key") == "the-secret-value")
		case strings.HasPrefix(r.URL.Path, "/open/"):
			fmt.Fprint(w, "one two three")
		default:
			t.Errorf("%s was reached, and never granted", r.URL)
		}
	}))
	root, err := exec.Command("go", "env", "GOROOT").Output()
	check(t, err)
	goroot, err := filepath.EvalSymlinks(strings.TrimSpace(string(root)))
	check(t, err)
	return origin, fmt.Sprintf(`
egress: {ca_file: %q}
extensions:
  enabled: true
  max_module_mb: 6
  memory_mb: 64
  secrets: {key: {host: %q, header: X-Key, value_file: %q}}
profiles:
  default:
    path: [%q]
    policy: {timeout: 10m, fs_allow_read: [%q], network_allow_private: [127.0.0.1/32]}
`, ca.File(), origin.Host, writeFile(t, t.TempDir(), "key", "the-secret-value"), goroot+"/bin", goroot)
}

func TestExtension_FromASandboxsBuildToAGrantedTool(t *testing.T) {
	t.Parallel()
	origin, config := extensionOrigin(t)
	c := rig.NewCluster(t, plainDir, 1)
	first := c.NewWorker().Start(config)
	submit := func(args ...string) providertest.Outcome { return runAs(t, c.Agent(), "submit", args...) }
	open, page := "http:"+origin.Host+"/open/", fmt.Sprintf(`{"url":"%s/open/page"}`, origin.URL)

	submit("put", "../../examples/extension", "tool").WantStatus(0)
	build := submit("run", "--detach", "--", "cd tool && go mod init words && GOOS=wasip1 GOARCH=wasm go build -o ../words.wasm")
	task, err := c.Client().Task(strings.TrimSpace(build.WantStatus(0).Stdout), nil, nil)
	check(t, err)
	if built, err := task.Wait(t.Context()); err != nil || built.ExitCode != 0 {
		t.Fatalf("the build gave %s", rawJSON(built))
	}
	submit("invoke", "words").WantStatus(125).WantInStderr("not_found")
	submit("promote", "words.wasm", "--name", "words", "--request", open, "--description", "counts\x1b[2J\nid  forged").WantStatus(0)
	submit("invoke", "words", page).WantStatus(125).WantInStderr("permission_denied", "not been approved")
	c.Yardctl("approvals").WantInStdout("words", open, `"counts\x1b[2J\nid  forged"`)
	asked := parse[[]question](t, c.Yardctl("approvals", "--json").Stdout)[0]
	if age := time.Since(time.UnixMilli(asked.PromotedMS)); age.Abs() > time.Hour {
		t.Errorf("promoted_ms = %d, want about %d", asked.PromotedMS, time.Now().UnixMilli())
	}
	runAs(t, c.Agent(), "yardctl", "approve", asked.ID).WantStatus(1).WantInStderr(`needs "operator"`)
	wantEqual(t, "compilations before approval", first.Count("compiled"), 0)

	decide(t, c, "approve", "words", "install")
	submit("invoke", "words", `{"text":"a b"}`).Want(0, "{\"words\":2}\n")
	submit("invoke", "words", page).Want(1, "").WantInStderr("permission_denied")
	wantEqual(t, "connections before the grant", origin.Requests().Connections, 0)
	decide(t, c, "approve", "words", open)
	submit("invoke", "words", page).Want(0, "{\"words\":3}\n")
	wantEqual(t, "compilations for three calls", first.Count("compiled"), 1)

	first.Signal(syscall.SIGTERM)
	second := c.NewWorker().Start(config)
	submit("invoke", "--session", "elsewhere", "words", page).Want(0, "{\"words\":3}\n")
	wantEqual(t, "the second worker's compilations", second.Count("compiled"), 1)
	second.Signal(syscall.SIGTERM)
	c.Kill(0)
	c.Start(0)
	first.Start(config)
	submit("invoke", "words", page).Want(0, "{\"words\":3}\n")

	submit("run", "--", "cd tool && sed -i s/words/count/ main.go && GOOS=wasip1 GOARCH=wasm go build -o ../words.wasm").WantStatus(0)
	submit("promote", "words.wasm", "--name", "words", "--request", open).WantStatus(0)
	submit("invoke", "words", page).Want(0, "{\"words\":3}\n")
	decide(t, c, "approve", "words", "install")
	submit("extensions", "--json").WantInStdout(`"approved":true`, `"granted":[]`)
	submit("invoke", "words", `{"text":"a"}`).Want(0, "{\"count\":1}\n")
	submit("invoke", "words", page).Want(1, "").WantInStderr("permission_denied")
	decide(t, c, "revoke", "words", "install")
	submit("invoke", "words").WantStatus(125).WantInStderr("not_found")

	wantContains(t, first.Log(), `"rule":"grants"`, "egress allowed")
	providertest.Eventually(t, "every step in the audit", func() bool {
		log := c.Yardctl("audit", "--json").Stdout
		for _, part := range []string{`"operation":"promote"`, `"operation":"approve"`, `"operation":"invoke"`, `"operation":"revoke"`, `"operation":"egress"`} {
			if !strings.Contains(log, part) {
				return false
			}
		}
		return true
	})
}

// endlessRecursion has no loop: _start calls f(63), and f(n) calls f(n-1) twice unless n is zero.
const endlessRecursion = "\x00asm\x01\x00\x00\x00" + "\x01\x08\x02\x60\x00\x00\x60\x01\x7f\x00" + "\x03\x03\x02\x00\x01" + "\x05\x03\x01\x00\x01" +
	"\x07\x13\x02\x06_start\x00\x00\x06memory\x02\x00" + "\x0a\x1e\x02" + "\x06\x00\x41\x3f\x10\x01\x0b" +
	"\x15\x00\x20\x00\x04\x40\x20\x00\x41\x01\x6b\x10\x01\x20\x00\x41\x01\x6b\x10\x01\x0b\x0b"

// buildProbe returns the module of testdata/probe.
func buildProbe(t *testing.T) string {
	dir := t.TempDir()
	cmd := exec.Command("go", "build", "-trimpath", "-o", "probe.wasm",
		writeFile(t, dir, "main.go", readFile(t, "testdata/probe/main.go")), writeFile(t, dir, "host.go", readFile(t, "../../examples/extension/host.go")))
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm", "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return filepath.Join(dir, "probe.wasm")
}

func TestExtension_StaysWithinItsGrantsAndLimits(t *testing.T) {
	t.Parallel()
	origin, config := extensionOrigin(t)
	c := rig.NewCluster(t, plainDir, 1)
	w := c.NewWorker().Start(config)
	submit := func(args ...string) providertest.Outcome { return runAs(t, c.Agent(), "submit", args...) }
	open, keyed := "http:"+origin.Host+"/open/", "http:"+origin.Host+"/keyed/"
	get := func(path string) string { return fmt.Sprintf(`{"do":"http","request":{"url":%q}}`, origin.URL+path) }
	through := func(name, input string) string {
		return fmt.Sprintf(`{"do":"invoke","request":{"name":%q,"input":%s}}`, name, input)
	}

	submit("put", buildProbe(t), "probe.wasm").WantStatus(0)
	submit("run", "--", "ln -s /bin/true out.wasm; cp /bin/true native; mkfifo pipe; head -c 7M /dev/zero | cat probe.wasm - > big.wasm").WantStatus(0)
	for path, why := range map[string]string{
		"out.wasm": "leads out", "../etc/passwd": "workspace", "native": "run it in the sandbox", "pipe": "invalid_request", "big.wasm": "too_large", "missing": "not_found",
	} {
		submit("promote", path, "--name", "bad").WantStatus(125).WantInStderr(why)
	}
	key := filepath.Join(t.TempDir(), "key")
	c.Yardctl("keys", "add", "--tenant", "default", "--agent", "desk", "--act-for-users", "--out", key).WantStatus(0)
	runAs(t, key, "submit", "put", "--user", "ann", buildProbe(t), "anns.wasm").WantStatus(0)
	runAs(t, key, "submit", "promote", "--user", "bob", "anns.wasm", "--name", "bad").WantStatus(125).WantInStderr("not_found")
	submit("promote", "probe.wasm", "--name", "bad", "--request", "fs:/").WantStatus(125).WantInStderr("not a capability")
	c.Yardctl("approvals", "--json").Want(0, "[]\n")

	submit("promote", "probe.wasm", "--name", "outer", "--request", open, keyed, "secret:key", "invoke:inner", "invoke:outer").WantStatus(0)
	submit("promote", "probe.wasm", "--name", "inner").WantStatus(0)
	decide(t, c, "approve", "inner", "install")
	for _, asks := range []string{"install", open, keyed, "invoke:outer"} {
		decide(t, c, "approve", "outer", asks)
	}
	want := func(input, part string) {
		t.Helper()
		submit("invoke", "outer", input).WantStatus(0).WantInStdout(part)
	}
	const look = `{"do":"look"}`
	want(look, `{"variables":0,"files":false}`)
	want(get("/open/?to=/open/there"), "one two three")
	for _, path := range []string{"/closed", "/opened", "/open/../closed", "/open/%2e%2e/closed", "/open/?to=/closed"} {
		want(get(path), "permission_denied")
	}
	want(get("/keyed/"), "keyed: false")
	decide(t, c, "approve", "outer", "secret:key")
	want(get("/keyed/"), "keyed: true")
	if echoed := submit("invoke", "outer", get("/keyed/echo")).WantInStdout("echo ").Stdout; strings.Contains(echoed, "the-secret-value") {
		t.Errorf("the extension read its secret: %s", echoed)
	}
	decide(t, c, "revoke", "outer", "secret:key")
	want(get("/keyed/"), "keyed: false")

	want(through("inner", look), "permission_denied")
	decide(t, c, "approve", "outer", "invoke:inner")
	want(through("inner", look), `"files":false`)
	want(through("inner", get("/open/")), "permission_denied")
	three := through("outer", through("outer", through("outer", look)))
	want(three, `"files":false`)
	want(through("outer", three), "a chain of calls may have 4")

	submit("invoke", "--timeout", "1s", "outer", `{"do":"spin"}`).WantStatus(124)
	submit("invoke", "--timeout", "1s", "outer", through("inner", `{"do":"sleep"}`)).WantStatus(124)
	submit("put", writeFile(t, t.TempDir(), "m", endlessRecursion), "recursion.wasm").WantStatus(0)
	submit("promote", "recursion.wasm", "--name", "recursion").WantStatus(0)
	decide(t, c, "approve", "recursion", "install")
	submit("invoke", "--timeout", "200ms", "recursion").WantStatus(124)
	submit("invoke", "--json", "outer", `{"do":"hog"}`).WantStatus(2).WantInStdout(string(wire.NoticeOutOfMemory))
	submit("invoke", "outer", `{"do":"flood"}`).WantStatus(125).WantInStderr("too_large")
	submit("invoke", "outer", `{`).WantStatus(125).WantInStderr("must be JSON")

	cmd := exec.Command(filepath.Join(binDir, "submit"), "mcp", "--session", "default")
	cmd.Env = append(os.Environ(), "SANDYARD_CREDS="+c.Agent())
	m := connectModel(t, cmd)
	wantContains(t, m.ok("ext_outer", toolArgs{"do": "look"}).text, `"files":false`)
	wantContains(t, m.ok("ext_outer", toolArgs{"input_json": look}).text, `"files":false`)
	m.fails("ext_outer", toolArgs{"input_json": "{"}, "must be JSON")
	m.wantPortableSchemas("ext_outer", "promote_extension")
	wantContains(t, m.ok("promote_extension", toolArgs{"path": "probe.wasm", "name": "run_command"}).text, "until an operator approves")
	wantEqual(t, "the tool of an unapproved build", m.tools()["ext_run_command"], nil)

	// Whoever can write to the store changes every module.
	js, err := jetstream.New(c.NATS())
	check(t, err)
	stream, err := js.Stream(t.Context(), "SY_EXTENSIONS")
	check(t, err)
	info, err := stream.Info(t.Context(), jetstream.WithSubjectFilter("sy.ext.module.*.*.0"))
	check(t, err)
	for subject := range info.State.Subjects {
		part, err := stream.GetLastMsgForSubject(t.Context(), subject)
		check(t, err)
		part.Data[20]++
		_, err = js.Publish(t.Context(), subject, part.Data)
		check(t, err)
	}
	w.Signal(syscall.SIGTERM)
	w.Start(config)
	submit("invoke", "outer", look).WantStatus(125).WantInStderr("does not have the hash in its manifest")
}

func TestExtension_IsOffUnlessEnabled(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")
	s := newShell(t, f)
	wantContains(t, s.wantRefusal(wire.CodePermissionDenied, "promote", "tool.wasm", "--name", "tool"), "extensions.enabled")
	s.wantRefusal(wire.CodePermissionDenied, "invoke", "tool")
	wantEqual(t, "the tool", newModel(t, f).tools()["promote_extension"], nil)
}
