package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const codingProfiles = `
default_profile: default
profiles:
  default: {policy: {package_install: {}, images: [%q]}}
  second: {}
  shared: {scope: per_runtime}
  fresh: {scope: per_call}
`

func (m model) read(path string, start, count int) toolReply {
	m.t.Helper()
	return m.ok("read_sandbox_file", toolArgs{"path": path, "start_line": start, "line_count": count})
}

func (m model) restore(snapshot string) toolReply {
	m.t.Helper()
	return m.ok("restore_sandbox", toolArgs{"snapshot_id": snapshot})
}

func TestMCP_Coding(t *testing.T) {
	t.Parallel()
	registry := testimage.NewRegistry(t)
	image := registry.Push(t, "tiny:v1", testimage.Image{Layers: []testimage.Layer{testimage.Shell(t)}, Env: []string{"FROM=image"}}).Tagged
	f := startedFleet(t, fmt.Sprintf(codingProfiles, registry.Host+"/*"))
	snapshotsOf := func(t *testing.T, user string) []client.Snapshot {
		all, err := f.Client(t).Snapshots(client.Options{User: user}).List(t.Context())
		check(t, err)
		return slices.DeleteFunc(all, func(s client.Snapshot) bool { return s.User != user }) // another test shares one
	}

	modelTest(t, f, "every schema suits the model APIs", func(t *testing.T, m model) {
		m.wantPortableSchemas("edit_sandbox_file", "install_packages", "restore_sandbox", "start_background_job")
		httpModel(t, newWebClient(t, f).with("Sandyard-Profile", "shared"), "").wantPortableSchemas("destroy_sandbox_session")
	})

	modelTest(t, f, "a range of lines", func(t *testing.T, m model) {
		m.run("seq 5 > few; seq 700000 > many; ln -s few link; mkfifo pipe")
		for _, path := range []string{"few", "link"} {
			r := m.read(path, 2, 2)
			wantEqual(t, path, []any{r.Content, r.NextLine, r.TotalLines, r.Size}, []any{"2\n3\n", 4, 5, 10})
			wantContains(t, r.text, "Lines 2 to 3 of 5", "start_line 4")
		}
		wantEqual(t, "the next line after the last", m.read("few", 4, 2).NextLine, 0)
		m.fails("read_sandbox_file", toolArgs{"path": "few", "start_line": 6}, "has 5 lines")
		m.fails("read_sandbox_file", toolArgs{"path": "few", "start_line": -1}, "negative")
		m.fails("read_sandbox_file", toolArgs{"path": "pipe"}, "neither a file nor a folder")

		r := m.read("many", 300_000, 1)
		wantEqual(t, "a line far in", []any{r.Content, r.NextLine, r.TotalLines, r.Size}, []any{"300000\n", 300_001, 0, 4788895})
		r = m.read("many", 0, 0)
		wantContains(t, r.Content, "1\n2\n", fmt.Sprintf("start_line %d, of 700000 lines", r.NextLine), fmt.Sprintf("\n%d\n", r.NextLine-1), "\n700000\n")
	})

	modelTest(t, f, "an edit", func(t *testing.T, m model) {
		edit := func(old, replacement string, all bool) toolArgs {
			return toolArgs{"path": "f", "old_text": old, "new_text": replacement, "replace_all": all}
		}
		m.run(`printf 'a\r\nx\r\nb\r\nx\r\n' > f; chmod 750 f`)
		m.fails("edit_sandbox_file", edit("x", "y", false), "invalid_request", "2, 4")
		m.fails("edit_sandbox_file", edit("absent", "y", false), "invalid_request")
		wantContains(t, m.ok("edit_sandbox_file", edit("a\nx", "c\nx", false)).text, "Edited f", "line 1")
		m.ok("edit_sandbox_file", edit("x", "", true))
		wantEqual(t, "its mode", m.run("stat -c %a f").Stdout, "750\n")
		wantEqual(t, "its bytes", m.read("f", 0, 0).Content, "c\r\n\r\nb\r\n\r\n")
	})

	modelTest(t, f, "a folder", func(t *testing.T, m model) {
		m.run(`mkdir -p d/sub one; printf abc > d/a; touch one/one 'd/b` + "\n" + `c'; ln -s a d/l; ln -s one link`)
		wantEqual(t, "the listing", m.read("d", 0, 0).Content, "a (3 bytes)\n\"b\\nc\" (0 bytes)\nl -> a\nsub/\n")
		wantContains(t, m.read("d", 3, 1).text, "l -> a\n", "start_line 4")
		wantEqual(t, "through a symlink", m.read("link", 0, 0).Content, "one (0 bytes)\n")
		wantContains(t, m.read("d/sub", 0, 0).text, "folder is empty")
	})

	modelTest(t, f, "a command has a folder and variables", func(t *testing.T, m model) {
		wantContains(t, m.run("mkdir sub; cd sub").text, "shell_not_kept")
		r := m.run("pwd")
		wantEqual(t, "the next folder, and whether that has a notice", []any{r.Stdout, strings.Contains(r.text, "notice")}, []any{"/workspace\n", false})
		for _, env := range []any{[]string{"A=a=$b", "N=1"}, toolArgs{"A": "a=$b", "N": 1}} {
			args := toolArgs{"command": `echo "$PWD $A $N"`, "cwd": "sub", "env": env}
			wantEqual(t, "stdout", m.ok("run_command", args).Stdout, "/workspace/sub a=$b 1\n")
			wantEqual(t, "a background job's", m.await(m.ok("start_background_job", args).Task).Stdout, "/workspace/sub a=$b 1\n")
		}
		m.fails("run_command", toolArgs{"command": "true", "env": []string{"A"}}, "NAME=value")
	})

	modelTest(t, f, "commands in one context share a shell", func(t *testing.T, m model) {
		in := func(context, command string) toolReply {
			return m.ok("run_command", toolArgs{"command": command, "context": context})
		}
		wantContains(t, m.run("cd /tmp").text, `pass the context "main"`)
		wantEqual(t, "whether a lasting cd has a notice", strings.Contains(in("main", "cd /tmp; export A=1").text, "notice"), false)
		wantEqual(t, "in the context", in("main", "echo $PWD $A").Stdout, "/tmp 1\n")
		wantEqual(t, "as code", m.ok("run_code", toolArgs{"code": "echo $PWD $A", "language": "bash", "context": "main"}).Stdout, "/tmp 1\n")
		for _, other := range []string{"", "none", "another"} {
			wantEqual(t, "in the context "+other, in(other, "echo $PWD $A").Stdout, "/workspace\n")
		}
	})

	modelTest(t, f, "JavaScript keeps its variables", func(t *testing.T, m model) {
		if !strings.Contains(m.InitializeResult().Instructions, "node") && os.Getenv("CI") != "true" {
			t.Skip("the sandbox has no Node")
		}
		m.ok("run_code", toolArgs{"code": "const n = await Promise.resolve(6)", "language": "node"})
		wantEqual(t, "value", m.ok("run_code", toolArgs{"code": "n * 7", "language": "node"}).Value, "42")
		wantContains(t, m.ok("run_code", toolArgs{"code": "n", "language": "node", "context": "none"}).Stderr, "ReferenceError")
	})

	modelTest(t, f, "a restore can be undone, and its checkpoints do not last", func(t *testing.T, m model) {
		empty := m.ok("snapshot_sandbox", nil).Snapshot
		m.run("echo good > f")
		good := m.ok("snapshot_sandbox", nil).Snapshot
		m.cell("n = 1; open('f', 'w').write('bad')")
		restored := m.restore(good)
		wantContains(t, restored.text, "variables are gone", "To undo", "snapshot_id: "+restored.Snapshot)
		wantEqual(t, "the file", m.read("f", 0, 0).Content, "good\n")
		wantContains(t, m.cell("n").Stderr, "NameError")
		wantContains(t, m.await(restored.Task).text, "To undo", restored.Snapshot)
		m.restore(restored.Snapshot)
		wantEqual(t, "the file after the undo", m.read("f", 0, 0).Content, "bad")
		m.fails("restore_sandbox", toolArgs{"snapshot_id": "latest"}, "unknown", empty, good)

		all := snapshotsOf(t, "undoer")
		wantEqual(t, "snapshots", len(all), 4)
		for _, s := range all {
			wantEqual(t, "the life of "+s.ID, s.Expires.Time().Sub(s.Created.Time()).Round(time.Hour), 24*time.Hour)
		}
		f.Submit(t, "snapshot", "create", "--session", t.Name(), "--user", "undoer", "--name", "mine").WantStatus(0)
		m.ok("destroy_sandbox_session", nil)
		wantEqual(t, "snapshots after a destroy", len(snapshotsOf(t, "undoer")), 1)
		m.restore("mine")
		wantEqual(t, "the file from a person's snapshot", m.read("f", 0, 0).Content, "bad")
	}, "--user", "undoer")

	modelTest(t, f, "a model has only the snapshots of its own sessions", func(t *testing.T, m model) {
		own := m.ok("snapshot_sandbox", toolArgs{"profile": "second"}).Snapshot
		shared := f.Submit(t, "snapshot", "create", "--session", t.Name(), "--profile", "second", "--user", "owner", "--shared").WantStatus(0).Stdout
		newModel(t, f, "--user", "owner", "--session", "another").fails("restore_sandbox", toolArgs{"snapshot_id": own}, "unknown", "no checkpoint")
		newModel(t, f, "--user", "owner", "--profile", "default").fails("restore_sandbox", toolArgs{"snapshot_id": own}, "unknown")
		newModel(t, f, "--user", "stranger").fails("restore_sandbox", toolArgs{"snapshot_id": strings.TrimSpace(shared)}, "unknown")
		m.ok("restore_sandbox", toolArgs{"snapshot_id": own, "sandbox_session_id": m.ok("new_sandbox_session", nil).Session})
		for _, profile := range []string{"shared", "fresh"} {
			m.fails("snapshot_sandbox", toolArgs{"profile": profile}, "has no checkpoints")
		}
	}, "--user", "owner")

	modelTest(t, f, "a new session has an image, where the profile permits it", func(t *testing.T, m model) {
		wantContains(t, m.InitializeResult().Instructions, registry.Host+"/*")
		made := m.ok("new_sandbox_session", toolArgs{"image": image})
		m.await(made.Task)
		wantEqual(t, "stdout", m.ok("run_command", toolArgs{"command": "echo $FROM", "sandbox_session_id": made.Session}).Stdout, "image\n")
		m.fails("new_sandbox_session", toolArgs{"image": image, "profile": "second"}, string(wire.CodePermissionDenied))
	})
}
