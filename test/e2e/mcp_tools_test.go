package e2e

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// pngLiteral returns an image, and Python that evaluates to it.
func pngLiteral(t *testing.T) (data []byte, literal string) {
	var buf bytes.Buffer
	check(t, png.Encode(&buf, image.NewGray(image.Rect(0, 0, 2, 2))))
	return buf.Bytes(), fmt.Sprintf("bytes.fromhex('%x')", buf.Bytes())
}

func TestMCP_Tools(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")

	modelTest(t, f, "are typed, and leave out installs that nobody permits", func(t *testing.T, m model) {
		tools := m.tools()
		wantEqual(t, "tools", slices.Sorted(maps.Keys(tools)), []string{
			"cancel_sandbox_task", "check_sandbox_task", "destroy_sandbox_session", "edit_sandbox_file", "list_background_jobs", "list_sandbox_sessions",
			"new_sandbox_session", "read_background_output", "read_sandbox_file", "restore_sandbox", "run_code", "run_command", "signal_background_job",
			"snapshot_sandbox", "start_background_job", "write_background_input", "write_sandbox_file",
		})
		for name, tool := range tools {
			if tool.Description == "" || tool.OutputSchema == nil || tool.Annotations == nil {
				t.Errorf("%s lacks a description, an output schema or annotations", name)
			}
		}
		wantContains(t, m.InitializeResult().Instructions, "Do not work around it", "default (default): languages: ", "installs: denied", "network: none", "timeout=2m")
	})

	modelTest(t, f, "an exit code and a timeout are results", func(t *testing.T, m model) {
		r := m.run("echo out; echo err >&2; exit 3")
		wantEqual(t, "result", []any{r.Status, r.ExitCode, r.Stdout, r.Stderr}, []any{wire.StatusCompleted, 3, "out\n", "err\n"})
		wantContains(t, r.text, "exit code 3", "out", "err")
		wantEqual(t, "status", m.ok("run_command", toolArgs{"command": "sleep 300", "timeout_seconds": 0.1}).Status, wire.StatusTimedOut)
	})

	modelTest(t, f, "long output keeps both ends", func(t *testing.T, m model) {
		r := m.run("echo first; head -c 1000000 /dev/zero | tr '\\0' x; echo last")
		wantEqual(t, "dropped", r.StdoutDropped, 1000011-12<<10)
		wantContains(t, r.text, "first\nxxx", fmt.Sprint(r.StdoutDropped, " bytes left out"), "xxxlast")
	})

	modelTest(t, f, "Python keeps its variables", func(t *testing.T, m model) {
		m.cell("n = 6")
		wantEqual(t, "value", m.cell("n * 7").Value, "42")
		for _, context := range []string{"other", "none"} {
			wantContains(t, m.ok("run_code", toolArgs{"code": "n", "context": context}).Stderr, "NameError")
		}
		wantEqual(t, "stdout", m.ok("run_code", toolArgs{"code": "echo hi", "language": "bash"}).Stdout, "hi\n")
	})

	modelTest(t, f, "figures are images, and tables text and HTML", func(t *testing.T, m model) {
		data, literal := pngLiteral(t)
		r := m.cell("class T:\n def __repr__(self): return 'a b'\n def _repr_html_(self): return '<table>'\n def _repr_png_(self): return " + literal + "\nT()")
		wantContains(t, r.text, "[value]\na b", "[text/html]\n<table>")
		if len(r.images) != 1 || !bytes.Equal(r.images[0].Data, data) {
			t.Errorf("images = %v, want the one PNG", r.images)
		}
		r = m.cell("display(*[T()] * 20)")
		wantEqual(t, "images", len(r.images), 8)
		wantContains(t, r.text, "12 outputs were left out")
	})

	modelTest(t, f, "files", func(t *testing.T, m model) {
		read := func(path string) toolArgs { return toolArgs{"path": path} }
		for _, content := range []string{"", "a,é\n"} {
			m.ok("write_sandbox_file", toolArgs{"path": "in/a.csv", "content": content})
			wantEqual(t, "content", m.ok("read_sandbox_file", read("/workspace/in/a.csv")).Content, content)
		}
		long := "first" + strings.Repeat("€", 1200_000) + "last"
		m.ok("write_sandbox_file", toolArgs{"path": "long", "content": long})
		r := m.ok("read_sandbox_file", read("long"))
		wantEqual(t, "size", r.Size, len(long))
		wantContains(t, r.Content, "first€", fmt.Sprint("€\n[... ", r.Dropped, " bytes left out"), "]\n€", "€last")

		_, literal := pngLiteral(t)
		m.cell("for name, data in ('a.png', " + literal + "), ('small', b'\\xff\\0'), ('large', bytes(8 << 20)):\n with open(name, 'wb') as f: f.write(data)")
		wantEqual(t, "images", len(m.ok("read_sandbox_file", read("a.png")).images), 1)
		m.fails("read_sandbox_file", read("small"), "is binary", "run_code")
		m.fails("read_sandbox_file", read("large"), "is binary", "run_code")
		m.fails("read_sandbox_file", read("missing"), "not_found")
		m.fails("read_sandbox_file", read("../x"), "not_found")

		m.ok("write_sandbox_file", toolArgs{"path": "~/.toolrc", "content": "t\n"})
		m.ok("run_command", toolArgs{"command": "cp ~/.toolrc /tmp/o.txt"})
		wantEqual(t, "content", m.ok("read_sandbox_file", read("/tmp/o.txt")).Content, "t\n")
	})

	modelTest(t, f, "a wrong argument is a tool error", func(t *testing.T, m model) {
		m.fails("run_command", nil, "command", "input schema")
		m.fails("run_command", toolArgs{"command": "true", "cmd": "true"}, "cmd", "input schema")
		m.fails("run_command", toolArgs{"command": ""}, "invalid_request")
		m.fails("run_command", toolArgs{"command": "true", "timeout_seconds": -1}, "negative")
		m.fails("run_command", toolArgs{"command": "true", "profile": "nope"}, "Pass one of these as profile: default")
		m.fails("run_code", toolArgs{"code": "1", "language": "cobol"}, "capability_unsupported")
		m.fails("run_code", toolArgs{"code": strings.Repeat("#", 1<<20)}, "too_large")
		m.fails("check_sandbox_task", toolArgs{"task_id": "nope"}, "whole task_id")
		if r := m.fails("run_command", toolArgs{"command": []string{strings.Repeat("x", 1<<20)}}); len(r.text) > 4096 {
			t.Errorf("the error has %d bytes, want it cut", len(r.text))
		}
		m.run("true")
	})

	t.Run("a line that is no message is answered", func(t *testing.T) {
		t.Parallel()
		stdin, feed := newPipe(t)
		p := newShell(t, f).start(stdin, nil, "mcp")
		_, err := io.WriteString(feed, "nonsense\n{}\n\n"+strings.Repeat("x", 33<<20)+"\n"+`{"jsonrpc":"2.0","id":7,"method":"ping"}`+"\n")
		check(t, err)
		p.Await(`"id":7`)
		feed.Close()
		p.Wait().WantStatus(0).WantInStdout("-32700", "32 MiB")
	})
}

func TestMCP_RunsCodePlainlyOnAFleetWithoutContexts(t *testing.T) {
	t.Parallel()
	m := newModel(t, newFleet(t, "worker: {max_protocol: 2}"))
	wantContains(t, m.cell("print(6 * 7)").text, "42", "context_unavailable", "no variables are kept")
	m.fails("start_background_job", toolArgs{"command": "true"}, "unsupported_protocol")
	wantEqual(t, "the tool for background jobs", m.tools()["start_background_job"], nil)
	m.fails("run_code", toolArgs{"code": "pwd", "language": "bash", "context": "main"}, "Nothing ran", "cwd and env")
}

func TestMCP_OutlivesItsFleet(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "no_such_key: 1")
	m := newModel(t, f)
	wantContains(t, m.InitializeResult().Instructions, "out of reach")
	m.fails("run_command", toolArgs{"command": "true"}, "fleet_unavailable", "tell the user")

	f.Configure(t, installers)
	m.run("echo kept > note")
	if m.tools()["install_packages"] == nil {
		t.Error("install_packages is not offered once the fleet is up")
	}

	f.Worker(t, "stop").WantStatus(0)
	f.Configure(t, "no_such_key: 1")
	m.fails("run_command", toolArgs{"command": "true"}, "fleet_unavailable")
	f.Configure(t, installers)
	providertest.Eventually(t, "the fleet to be back", func() bool {
		return m.call("read_sandbox_file", toolArgs{"path": "note"}).Content == "kept\n"
	})
}
