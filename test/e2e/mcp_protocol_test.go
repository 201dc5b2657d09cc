package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"image/png"
	"io"
	"net/http"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The installer only says what it was given.
const echoingInstaller = `
profiles:
  default:
    policy: {package_install: {}}
    local: {package_installers: {python: [echo, installing]}}
`

// showWidePNG is a cell whose value is a black image of 3000 by 18 pixels.
const showWidePNG = `
import struct, zlib
def chunk(data): return struct.pack('>I', len(data) - 4) + data + struct.pack('>I', zlib.crc32(data))
class Figure:
    def _repr_png_(self):
        header = chunk(b'IHDR' + struct.pack('>IIBBBBB', 3000, 18, 8, 0, 0, 0, 0))
        return b'\x89PNG\r\n\x1a\n' + header + chunk(b'IDAT' + zlib.compress(bytes(3001 * 18))) + chunk(b'IEND')
Figure()`

// connectHost connects under the name of a host, in one version of MCP.
func connectHost(t *testing.T, name, version string, transport sdk.Transport) model {
	t.Helper()
	session, err := sdk.NewClient(&sdk.Implementation{Name: name, Version: "1"}, nil).Connect(t.Context(), transport, &sdk.ClientSessionOptions{ProtocolVersion: version})
	check(t, err)
	t.Cleanup(func() { session.Close() })
	return model{ClientSession: session, t: t}
}

// structured returns a call's structured result as JSON, which is all that some hosts show.
func (m model) structured(tool string, args toolArgs) string {
	m.t.Helper()
	result, err := m.CallTool(m.t.Context(), &sdk.CallToolParams{Name: tool, Arguments: args})
	check(m.t, err)
	encoded, err := json.Marshal(result.StructuredContent)
	check(m.t, err)
	return string(encoded)
}

func TestMCP_Protocol(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, echoingInstaller)
	gateway := newWebClient(t, f)
	overHTTP := func(t *testing.T) sdk.Transport {
		return &sdk.StreamableClientTransport{Endpoint: gateway.url + "/mcp", HTTPClient: &http.Client{Transport: gateway.with("Sandyard-Session", t.Name())}}
	}
	overStdio := func(t *testing.T) sdk.Transport {
		return &sdk.CommandTransport{Command: f.Command("submit", "mcp", "--session", t.Name())}
	}

	modelTest(t, f, "arguments with a plain meaning are taken", func(t *testing.T, m model) {
		wantEqual(t, "stdout", m.ok("run_command", toolArgs{"command": "echo a", "timeout_seconds": nil}).Stdout, "a\n")
		wantEqual(t, "status", m.ok("run_command", toolArgs{"command": "sleep 300", "timeout_seconds": "0.1"}).Status, wire.StatusTimedOut)
		extra := toolArgs{"command": "echo a", "toolCallId": "7"}
		wantContains(t, m.ok("run_command", extra).text, "[stdout]\na", "unknown_arguments", "toolCallId")
		wantContains(t, m.structured("list_background_jobs", toolArgs{"toolCallId": "7"}), "unknown_arguments")
		m.fails("run_command", toolArgs{"command": "true", "timeout": 1}, `did you mean "timeout_seconds"`)

		wantEqual(t, "stdout", m.ok("run_code", toolArgs{"code": "echo b", "language": "Shell"}).Stdout, "b\n")
		wantContains(t, m.ok("install_packages", toolArgs{"packages": "tiny", "ecosystem": "pip"}).Stdout, "installing", "tiny")
		m.fails("install_packages", toolArgs{"packages": "tiny huge", "ecosystem": "pip"}, "must be a list")
		m.fails("install_packages", toolArgs{"packages": "left", "ecosystem": "npm"}, "permission_denied", "node")
	})

	modelTest(t, f, "output is what a person would see", func(t *testing.T, m model) {
		r := m.run(`printf '\033[31mred\033[0m\n'; seq -f '%g%%' 5000 | tr '\n' '\r' >&2; echo >&2`)
		wantEqual(t, "output", []string{r.Stdout, r.Stderr}, []string{"red\n", "5000%\n"})
		logs := m.ok("read_background_output", toolArgs{"task_id": r.Task})
		wantEqual(t, "the output read again, and its offset", []any{logs.Stdout, logs.StdoutOffset}, []any{"red\n", len("\x1b[31mred\x1b[0m\n")})
	})

	modelTest(t, f, "a call names the task that it waits for", func(t *testing.T, m model) {
		first := m.run("sleep 300")
		if strings.Contains(first.text, "waits for") {
			t.Errorf("the first call says %s", first.text)
		}
		m = newModel(t, f, "--wait", "50ms") // which has not seen the first
		var second toolReply
		for _, tool := range []string{"start_background_job", "run_command"} {
			// The server asks only briefly, and a busy worker may answer too late.
			providertest.Eventually(t, tool+" to name the first task", func() bool {
				second = m.ok(tool, toolArgs{"command": "echo second"})
				return strings.Contains(second.text, "waits for the task "+first.Task)
			})
		}
		wantContains(t, second.text, "has not started", "task_id: "+second.Task)
		providertest.Eventually(t, "a check to name it too", func() bool {
			return strings.Contains(m.structured("check_sandbox_task", toolArgs{"task_id": second.Task}), `"waits_for":"`+first.Task)
		})
		m.call("cancel_sandbox_task", toolArgs{"task_id": first.Task})
		wantEqual(t, "stdout", m.await(second.Task).Stdout, "second\n")
	}, "--wait", "50ms")

	for name, transport := range map[string]func(*testing.T) sdk.Transport{"stdio": overStdio, "HTTP": overHTTP} {
		t.Run("figures and advice reach each host over "+name, func(t *testing.T) {
			t.Parallel()
			for _, c := range []struct {
				host, version string
				hidesImages   bool
			}{{"codex-mcp-client", "2025-06-18", true}, {"opencode", "2026-07-28", true}, {"Visual Studio Code", "2025-11-25", false}} {
				m := connectHost(t, c.host, c.version, transport(t))
				wantEqual(t, c.host+": no output schema", m.tools()["run_code"].OutputSchema == nil, c.hidesImages)
				r := m.cell(showWidePNG)
				wantEqual(t, c.host+": no structured result beside an image", r.Status == "", c.hidesImages)
				wantContains(t, r.text, "image_scaled")
				size, err := png.DecodeConfig(bytes.NewReader(r.images[0].Data))
				check(t, err)
				wantEqual(t, "the image's size", []int{size.Width, size.Height}, []int{2000, 12})
				wantContains(t, m.structured("run_code", toolArgs{"code": "1", "language": "cobol"}), "capability_unsupported", "tell the user")
			}
		})

		t.Run("the list of tools is private over "+name, func(t *testing.T) {
			t.Parallel()
			m := connectHost(t, "test", "2026-07-28", transport(t))
			list, err := m.ListTools(t.Context(), nil)
			check(t, err)
			wantEqual(t, "cacheScope", list.CacheScope, "private")
			wantEqual(t, "listChanged", m.InitializeResult().Capabilities.Tools.ListChanged, name == "stdio")
		})
	}

	// A background job runs out of turn once it has started, so it can tell when the call's job has.
	awaitFile := func(m model) (wait func()) {
		task := m.ok("start_background_job", toolArgs{"command": "until test -e begun; do sleep 0.05; done"}).Task
		return func() { m.await(task) }
	}
	for _, version := range []string{"2026-07-28", "2025-11-25"} {
		t.Run("cancelling a call over HTTP kills its job in "+version, func(t *testing.T) {
			t.Parallel()
			m := connectHost(t, "test", version, overHTTP(t))
			begun := awaitFile(m)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go m.CallTool(ctx, &sdk.CallToolParams{Name: "run_command", Arguments: toolArgs{"command": "touch begun; sleep 300"}}) //nolint:errcheck // it is cancelled
			begun()
			cancel()
			wantEqual(t, "the next job's status", m.run("true").Status, wire.StatusCompleted)
		})
	}

	raw := gateway.with("Accept", "application/json, text/event-stream")
	callOf := func(command string) string {
		return fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"run_command","arguments":{"command":%q}}}`, command)
	}
	t.Run("only its sender cancels a call, which then has no response", func(t *testing.T) {
		t.Parallel()
		m := connectHost(t, "test", "", overHTTP(t))
		c := raw.with("Sandyard-Session", t.Name(), "Content-Type", "application/json")
		post := func(sender, command string) <-chan string {
			begun, answer := awaitFile(m), make(chan string, 1)
			r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, c.url+"/mcp", strings.NewReader(callOf("touch begun; "+command)))
			check(t, err)
			go func() {
				defer close(answer)
				reply, err := c.with("Mcp-Session-Id", sender).RoundTrip(r)
				if err != nil {
					answer <- err.Error()
					return
				}
				defer reply.Body.Close()
				body, _ := io.ReadAll(reply.Body)
				answer <- string(body)
			}()
			begun()
			return answer
		}
		const cancel = `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`
		gate := m.ok("start_background_job", toolArgs{"command": "cat; touch open"}).Task
		answer := post("ann", "until test -e open; do sleep 0.05; done; rm begun; echo whole")
		c.with("Mcp-Session-Id", "bob").want(http.StatusAccepted, "POST", "/mcp", cancel)
		m.ok("write_background_input", toolArgs{"task_id": gate, "close": true})
		wantContains(t, <-answer, "whole")

		answer = post("ann", "sleep 300")
		c.with("Mcp-Session-Id", "ann").want(http.StatusAccepted, "POST", "/mcp", cancel)
		wantEqual(t, "the answer", <-answer, "")
		wantEqual(t, "the next job's status", m.run("true").Status, wire.StatusCompleted)
	})

	t.Run("the gateway serves a batch only in a version that has them", func(t *testing.T) {
		t.Parallel()
		c := raw.with("Sandyard-Session", t.Name())
		batch := "[" + callOf("echo $((6 * 7))th") + `,{"jsonrpc":"2.0","method":"notifications/initialized"},{"jsonrpc":"2.0","id":"p","method":"ping"}]`
		wantContains(t, c.want(http.StatusOK, "POST", "/mcp", batch), "42th", `"id":"p"`)
		c.with("Mcp-Protocol-Version", "2025-06-18").want(http.StatusBadRequest, "POST", "/mcp", batch)
	})

	t.Run("the gateway names its versions to a client with no session", func(t *testing.T) {
		t.Parallel()
		const call = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"run_command","arguments":{"command":"true"},` +
			`"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}`
		c := raw.with("Mcp-Protocol-Version", "2026-07-28", "Mcp-Method", "tools/call", "Mcp-Name", "run_command")
		wantContains(t, c.want(http.StatusBadRequest, "POST", "/mcp", call), "-32022", "2025-11-25")
	})
}
