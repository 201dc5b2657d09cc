package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

// The fleet's default profile does not isolate, and is the only one with installs.
const reachProfiles = `
default_profile: bare
profiles:
  bare: {type: subprocess, policy: {package_install: {}}, subprocess: {package_installers: {python: [echo]}}}
  boxed: {}
  second: {}
  shared: {scope: per_runtime}
`

func modelIn(t *testing.T, f *providertest.Fleet, folder string) model {
	t.Helper()
	check(t, os.MkdirAll(folder, 0o755))
	cmd := f.Command("submit", "mcp")
	cmd.Dir, cmd.Env = folder, append(cmd.Env, "PWD="+folder)
	return connectModel(t, cmd)
}

// httpModel takes "" for the newest version of the protocol.
func httpModel(t *testing.T, c webClient, version string) model {
	t.Helper()
	transport := &sdk.StreamableClientTransport{Endpoint: c.url + "/mcp", HTTPClient: &http.Client{Transport: c}}
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, nil).
		Connect(t.Context(), transport, &sdk.ClientSessionOptions{ProtocolVersion: version})
	check(t, err)
	t.Cleanup(func() { session.Close() })
	return model{ClientSession: session, t: t}
}

func (m model) sessionIDs() (ids []string) {
	m.t.Helper()
	for _, s := range m.ok("list_sandbox_sessions", nil).Sessions {
		ids = append(ids, s.Session)
	}
	return ids
}

func (m model) wantNoSession(id string) {
	m.t.Helper()
	for tool, args := range map[string]toolArgs{
		"run_command": {"command": "ls"}, "run_code": {"code": "1"}, "start_background_job": {"command": "ls"}, "list_background_jobs": {},
		"read_sandbox_file": {"path": "f"}, "write_sandbox_file": {"path": "f", "content": ""}, "destroy_sandbox_session": {},
		"edit_sandbox_file": {"path": "f", "old_text": "a", "new_text": "b"}, "snapshot_sandbox": {}, "restore_sandbox": {"snapshot_id": "any"},
	} {
		args["sandbox_session_id"] = id
		m.fails(tool, args, "unknown")
	}
}

func (m model) wantNoTask(task string) {
	m.t.Helper()
	for tool, args := range map[string]toolArgs{
		"check_sandbox_task": {"wait_seconds": 0}, "read_background_output": {}, "write_background_input": {"close": true},
		"signal_background_job": {"signal": "KILL"}, "cancel_sandbox_task": {},
	} {
		args["task_id"] = task
		m.fails(tool, args, "there is no task")
	}
}

func startCat(sh shell, profile string) (task string) {
	sh.t.Helper()
	return strings.TrimSpace(sh.with("--profile", profile, "--background").run("cat").WantStatus(0).Stdout)
}

func TestMCP_Reach(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, reachProfiles)

	subtest(t, f, "each folder has a session of its own", func(t *testing.T, sh shell) {
		dir := t.TempDir()
		folder := filepath.Join(dir, "a", "my app")
		first := modelIn(t, f, folder)
		id := first.cell("x = 1; open('mine', 'w').close()").Session
		wantEqual(t, "the name starts with the folder's", strings.HasPrefix(id, "my-app-"), true)
		check(t, first.Close())

		for _, other := range []string{filepath.Join(dir, "b", "my app"), filepath.Join(dir, strings.Repeat("ü", 127)), "/"} {
			m := modelIn(t, f, other)
			wantEqual(t, "what "+other+" sees", m.cell("import os; 'x' in dir(), os.listdir()").Value, "(False, [])")
			m.wantNoSession(id)
		}
		check(t, os.Symlink(folder, filepath.Join(dir, "link")))
		for _, same := range []string{folder, filepath.Join(dir, "link")} {
			wantEqual(t, "x in "+same, modelIn(t, f, same).cell("x").Value, "1")
		}
		sh.with("--session", id, "--profile", "boxed").run("ls").Want(0, "mine\n")
	})

	subtest(t, f, "a model has only its own sessions", func(t *testing.T, sh shell) {
		private := t.Name() + "-private"
		person := sh.with("--session", private)
		task := startCat(person, "boxed")
		made := newModel(t, f).ok("new_sandbox_session", nil).Session
		others := newModel(t, f, "--session", private).ok("new_sandbox_session", nil).Session

		m := newModel(t, f, "--profile", "boxed")
		wantEqual(t, "sessions", m.sessionIDs(), []string{made})
		m.await(m.ok("run_command", toolArgs{"command": "true", "sandbox_session_id": made}).Task)
		m.wantNoSession(private)
		m.wantNoSession(others)
		m.wantNoTask(task)

		wide := newModel(t, f, "--all-sessions")
		wantContains(t, strings.Join(wide.sessionIDs(), " "), private, others, made)
		wantEqual(t, "status", wide.ok("cancel_sandbox_task", toolArgs{"task_id": task}).Status, wire.StatusCancelled)
		wide.ok("destroy_sandbox_session", toolArgs{"sandbox_session_id": private})
	})

	subtest(t, f, "a shared sandbox does not give away another session's jobs", func(t *testing.T, sh shell) {
		task := startCat(sh.with("--session", "another", "--user", "sharer"), "shared")
		m := newModel(t, f, "--profile", "shared", "--user", "sharer")
		own := m.ok("start_background_job", toolArgs{"command": "cat"}).Task
		jobs := m.ok("list_background_jobs", nil).Jobs
		if len(jobs) != 1 || jobs[0].Task != own {
			t.Errorf("jobs = %+v, want only %s", jobs, own)
		}
		m.wantNoTask(task)
	})

	subtest(t, f, "with no profile named, a model has those that isolate", func(t *testing.T, sh shell) {
		task := startCat(sh, "bare")
		for _, m := range []model{newModel(t, f), httpModel(t, newWebClient(t, f).with("Sandyard-Session", t.Name()), "")} {
			wantEqual(t, "its default", m.run("true").Profile, "boxed")
			m.ok("run_command", toolArgs{"command": "true", "profile": "second"})
			m.fails("run_command", toolArgs{"command": "true", "profile": "bare"}, "not on offer", "boxed, second, shared")
			for _, tool := range []string{"new_sandbox_session", "destroy_sandbox_session", "list_sandbox_sessions"} {
				m.fails(tool, toolArgs{"profile": "bare"}, "not on offer")
			}
			m.wantNoTask(task)
			wantEqual(t, "the tool for installs", m.tools()["install_packages"], nil)
			told := m.InitializeResult().Instructions + m.ok("list_sandbox_sessions", nil).text
			wantEqual(t, "it is told of the other profile", strings.Contains(told, "bare"), false)
		}
	})

	subtest(t, f, "with profiles named, a model has those", func(t *testing.T, _ shell) {
		made := newModel(t, f).ok("new_sandbox_session", toolArgs{"profile": "boxed"})
		web := newWebClient(t, f).with("Sandyard-Session", t.Name(), "Sandyard-Profile", "second, bare")
		for _, m := range []model{newModel(t, f, "--profile", "second", "--profile", "bare"), httpModel(t, web, "")} {
			wantEqual(t, "its default", m.run("true").Profile, "second")
			m.ok("install_packages", toolArgs{"packages": []string{"demo"}, "profile": "bare"})
			m.fails("run_command", toolArgs{"command": "true", "profile": "boxed"}, "not on offer")
			m.wantNoSession(made.Session)
			m.wantNoTask(made.Task)
			wantEqual(t, "it is told of another profile", strings.Contains(m.InitializeResult().Instructions, "boxed"), false)
		}
	})

	subtest(t, f, "each HTTP client has a session of its own", func(t *testing.T, _ shell) {
		c := newWebClient(t, f).with("Sandyard-User", "web")
		var earlier toolReply
		for _, version := range []string{"", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"} {
			m := httpModel(t, c, version)
			wantEqual(t, "its files", m.run("ls; touch mine").Stdout, "")
			now := m.run("ls")
			wantEqual(t, "its files at the next call", now.Stdout, "mine\n")
			wantEqual(t, "its sessions", m.sessionIDs(), []string{now.Session})
			if earlier.Session != "" {
				m.wantNoSession(earlier.Session)
				m.wantNoTask(earlier.Task)
			}
			earlier = now
		}
		for _, version := range []string{"2026-07-28", "2025-06-18"} {
			m := httpModel(t, c.with("Sandyard-Session", earlier.Session), version)
			wantEqual(t, "the version", m.InitializeResult().ProtocolVersion, version)
			wantEqual(t, "the named session's files", m.run("ls").Stdout, "mine\n")
		}
	})

	subtest(t, f, "an HTTP client's id works at another gateway", func(t *testing.T, _ shell) {
		keys := writeFile(t, t.TempDir(), "keys", "e2b_0123456789abcdef0123456789abcdef\n")
		start := func() webClient {
			url := rig.Gateway(t, f.Command("gateway", "--api-key-file", keys))
			return webClient{t, url, []string{"X-API-Key", strings.TrimSpace(readFile(t, keys))}, &http.Transport{}}
		}
		m := httpModel(t, start(), "")
		m.run("echo kept$((6 * 7)) > f")
		call, err := json.Marshal(toolArgs{
			"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": toolArgs{"name": "run_command", "arguments": toolArgs{"command": "cat f"}},
		})
		check(t, err)
		c := start().with("Accept", "application/json, text/event-stream")
		wantContains(t, c.with("Mcp-Session-Id", m.ID()).want(http.StatusOK, "POST", "/mcp", string(call)), "kept42")

		for _, body := range []string{string(call), "[" + string(call) + "]"} {
			wantContains(t, c.want(http.StatusBadRequest, "POST", "/mcp", body), "Sandyard-Session")
		}
		c.with("Sandyard-Session", "").want(http.StatusBadRequest, "POST", "/mcp", string(call))
		c.with("Sandyard-Session", "s", "Sandyard-Profile", "").want(http.StatusBadRequest, "POST", "/mcp", string(call))
	})
}

func TestMCP_RunsNothingOnTheHostUnlessItsProfileIsNamed(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "profiles: {default: {type: subprocess}}")
	m := newModel(t, f)
	wantContains(t, m.InitializeResult().Instructions, "No profile is on offer")
	m.fails("run_command", toolArgs{"command": "true"}, "permission_denied", "--profile")
	newModel(t, f, "--profile", "default").run("true")
}

func TestMCP_DoesNotRemakeASessionThatWasJustDestroyed(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")
	m := newModel(t, f)
	id := m.ok("new_sandbox_session", nil).Session
	ls := toolArgs{"command": "ls", "sandbox_session_id": id}
	m.ok("run_command", ls)
	f.Submit(t, "destroy", id).WantStatus(0)
	m.fails("run_command", ls, "not_found")
	m.fails("start_background_job", ls, "not_found")
	wantEqual(t, "sessions", m.sessionIDs(), nil)
}

func TestMCP_DoesNotRemakeASessionThatIsDestroyedWhileItsCallWaits(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")
	m := newModel(t, f, "--wait", "50ms")
	id := m.await(m.ok("new_sandbox_session", nil).Task).Session
	release := newShell(t, f).with("--session", id).hold()
	f.Submit(t, "destroy", "--detach", id).WantStatus(0)
	waiting := toolArgs{"task_id": m.ok("run_command", toolArgs{"command": "ls", "sandbox_session_id": id}).Task}
	release()
	providertest.Eventually(t, "the task to end", func() bool { return m.call("check_sandbox_task", waiting).Status != wire.StatusPending })
	m.fails("check_sandbox_task", waiting, "not_found")
	wantEqual(t, "sessions", m.sessionIDs(), nil)
}

func TestMCP_UsesTheSessionsThatItMadeOnAnOlderFleet(t *testing.T) {
	t.Parallel()
	m := newModel(t, newFleet(t, "worker: {max_protocol: 4}"))
	hello := toolArgs{"command": "echo hello", "sandbox_session_id": m.ok("new_sandbox_session", nil).Session}
	wantEqual(t, "stdout", m.ok("run_command", hello).Stdout, "hello\n")
	wantEqual(t, "a background job's", m.await(m.ok("start_background_job", hello).Task).Stdout, "hello\n")
}
