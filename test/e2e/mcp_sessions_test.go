package e2e

import (
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const mcpProfiles = `
default_profile: default
profiles:
  default: {}
  fresh: {scope: per_call}
  shared: {scope: per_runtime}
  installing:
    policy: {package_install: {deny: [forbidden]}}
    local: {package_installers: {python: [echo, installed]}}
`

func TestMCP_Sessions(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, mcpProfiles)

	modelTest(t, f, "one exists from new to destroy", func(t *testing.T, m model) {
		id := m.ok("new_sandbox_session", toolArgs{"profile": "installing"}).Session
		wantContains(t, m.ok("list_sandbox_sessions", nil).text, id)
		touch := toolArgs{"command": "touch mine", "sandbox_session_id": id}
		wantEqual(t, "profile", m.ok("run_command", touch).Profile, "installing")
		wantEqual(t, "the default session's files", m.run("ls").Stdout, "")
		wantEqual(t, "files after a restart", newModel(t, f).ok("run_command", toolArgs{"command": "ls", "sandbox_session_id": id}).Stdout, "mine\n")
		m.fails("run_command", toolArgs{"command": "ls", "sandbox_session_id": id, "profile": "default"}, "these profiles: installing")

		m.ok("destroy_sandbox_session", toolArgs{"sandbox_session_id": id})
		m.fails("run_command", touch, "unknown", "new_sandbox_session")
		m.fails("destroy_sandbox_session", toolArgs{"sandbox_session_id": id}, "unknown")
	})

	modelTest(t, f, "the default one outlives the server", func(t *testing.T, m model) {
		m.cell("n = 5")
		check(t, m.Close())
		m = newModel(t, f)
		wantEqual(t, "value", m.cell("n").Value, "5")
		m.ok("destroy_sandbox_session", nil)
		wantContains(t, m.cell("n").Stderr, "NameError")
	})

	modelTest(t, f, "other scopes", func(t *testing.T, m model) {
		m.fails("new_sandbox_session", toolArgs{"profile": "fresh"}, "keeps nothing")
		m.fails("write_sandbox_file", toolArgs{"profile": "fresh", "path": "a", "content": "a"}, "keeps nothing")
		wantContains(t, m.ok("run_code", toolArgs{"profile": "fresh", "code": "6 * 7"}).text, "42", "nothing_kept")

		m.fails("new_sandbox_session", toolArgs{"profile": "shared"}, "all sessions share")
		m.ok("run_command", toolArgs{"profile": "shared", "command": "touch ours"})
		listed := m.ok("list_sandbox_sessions", toolArgs{"profile": "shared"}).Sessions[0]
		wantEqual(t, "files", m.ok("run_command", toolArgs{"profile": listed.Profile, "sandbox_session_id": listed.Session, "command": "ls"}).Stdout, "ours\n")
	})

	modelTest(t, f, "installs follow the profile", func(t *testing.T, m model) {
		wantContains(t, m.InitializeResult().Instructions, "installs: python")
		m.fails("install_packages", toolArgs{"packages": []string{"demo"}}, "permission_denied", "Do not work around it")
		m.fails("install_packages", toolArgs{"packages": []string{"forbidden"}, "profile": "installing"}, "permission_denied")
		wantContains(t, m.ok("install_packages", toolArgs{"packages": []string{"demo"}, "ecosystem": "python", "profile": "installing"}).Stdout, "installed", "demo")
	})

	modelTest(t, f, "a user sees only their own", func(t *testing.T, alice model) {
		id := alice.ok("new_sandbox_session", nil).Session
		alice.run("touch hers")
		task := alice.ok("start_background_job", toolArgs{"command": "cat"}).Task
		bob := newModel(t, f, "--user", "bob")
		wantEqual(t, "sessions", len(bob.ok("list_sandbox_sessions", nil).Sessions), 0)
		for _, other := range []model{bob, newModel(t, f)} {
			wantEqual(t, "files", other.run("ls").Stdout, "")
			other.fails("run_command", toolArgs{"command": "ls", "sandbox_session_id": id}, "unknown")
			other.fails("run_command", toolArgs{"command": "ls", "user": "alice"}, "input schema")
			for _, tool := range []string{"check_sandbox_task", "cancel_sandbox_task", "read_background_output", "write_background_input"} {
				other.fails(tool, toolArgs{"task_id": task}, "there is no task")
			}
			other.fails("signal_background_job", toolArgs{"task_id": task, "signal": "KILL"}, "there is no task")
		}
		wantEqual(t, "status", alice.ok("cancel_sandbox_task", toolArgs{"task_id": task}).Status, wire.StatusCancelled)
	}, "--user", "alice")
}
