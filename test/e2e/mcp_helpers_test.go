package e2e

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type toolArgs = map[string]any

// A model talks to a `submit mcp` process of its own.
type model struct {
	*sdk.ClientSession
	t        *testing.T
	progress chan *sdk.ProgressNotificationParams
}

// newModel's default session is named after the test.
func newModel(t *testing.T, f *providertest.Fleet, flags ...string) model {
	t.Helper()
	return connectModel(t, f.Command("submit", append([]string{"mcp", "--session", t.Name()}, flags...)...))
}

func connectModel(t *testing.T, cmd *exec.Cmd) model {
	t.Helper()
	m := model{t: t, progress: make(chan *sdk.ProgressNotificationParams, 1024)}
	c := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, &sdk.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *sdk.ProgressNotificationClientRequest) { m.progress <- r.Params },
	})
	if testing.Verbose() {
		cmd.Stderr = os.Stderr
	}
	var err error
	m.ClientSession, err = c.Connect(t.Context(), &sdk.CommandTransport{Command: cmd}, nil)
	check(t, err)
	t.Cleanup(func() { m.Close() })
	return m
}

func modelTest(t *testing.T, f *providertest.Fleet, name string, test func(*testing.T, model), flags ...string) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t, newModel(t, f, flags...))
	})
}

// A toolReply has the fields of every tool's structured result.
type toolReply struct {
	Status                         wire.Status
	ExitCode                       int `json:"exit_code"`
	Stdout, Stderr, Value, Content string
	StdoutDropped                  int    `json:"stdout_dropped"`
	StdoutOffset                   int    `json:"stdout_offset"`
	StderrOffset                   int    `json:"stderr_offset"`
	Task                           string `json:"task_id"`
	Session                        string `json:"sandbox_session_id"`
	Profile                        string
	Size, Dropped                  int
	TotalLines                     int    `json:"total_lines"`
	NextLine                       int    `json:"next_line"`
	Snapshot                       string `json:"snapshot_id"`
	Outputs                        []struct{ Mime, Text string }
	Sessions, Jobs                 []toolReply

	text    string
	images  []*sdk.ImageContent
	isError bool
}

func (m model) call(tool string, args toolArgs) toolReply {
	m.t.Helper()
	result, err := m.CallTool(m.t.Context(), &sdk.CallToolParams{Name: tool, Arguments: args})
	check(m.t, err)
	structured, err := json.Marshal(result.StructuredContent)
	check(m.t, err)
	r := parse[toolReply](m.t, string(structured))
	r.isError = result.IsError
	for _, content := range result.Content {
		switch c := content.(type) {
		case *sdk.TextContent:
			r.text += c.Text + "\n"
		case *sdk.ImageContent:
			r.images = append(r.images, c)
		}
	}
	return r
}

func (m model) ok(tool string, args toolArgs) toolReply {
	m.t.Helper()
	r := m.call(tool, args)
	if r.isError {
		m.t.Fatalf("%s %.200v gave the error %s", tool, args, r.text)
	}
	return r
}

// fails requires a tool error that says all of parts.
func (m model) fails(tool string, args toolArgs, parts ...string) toolReply {
	m.t.Helper()
	r := m.call(tool, args)
	if !r.isError {
		m.t.Fatalf("%s %.200v gave %.500s, want a tool error", tool, args, r.text)
	}
	wantContains(m.t, r.text, parts...)
	return r
}

func (m model) run(command string) toolReply {
	m.t.Helper()
	return m.ok("run_command", toolArgs{"command": command})
}

func (m model) cell(code string) toolReply {
	m.t.Helper()
	return m.ok("run_code", toolArgs{"code": code})
}

// await checks a task until it has ended.
func (m model) await(task string) (r toolReply) {
	m.t.Helper()
	providertest.Eventually(m.t, "the task to end", func() bool {
		r = m.ok("check_sandbox_task", toolArgs{"task_id": task})
		return r.Status != wire.StatusPending
	})
	return r
}

// awaitOutput reads a task's stdout from an offset until there is text in it.
func (m model) awaitOutput(task string, offset int, text string) (r toolReply) {
	m.t.Helper()
	providertest.Eventually(m.t, "the output "+text, func() bool {
		r = m.ok("read_background_output", toolArgs{"task_id": task, "stdout_offset": offset, "wait_seconds": 5})
		return strings.Contains(r.Stdout, text)
	})
	return r
}

func (m model) tools() map[string]*sdk.Tool {
	m.t.Helper()
	tools := map[string]*sdk.Tool{}
	for tool, err := range m.Tools(m.t.Context(), nil) {
		check(m.t, err)
		tools[tool.Name] = tool
	}
	return tools
}
