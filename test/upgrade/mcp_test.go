//go:build upgrade

package upgrade

import (
	"os/exec"
	"path/filepath"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

// releasedCommand prepares one of the released programs to use a fleet.
func releasedCommand(f *providertest.Fleet, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(releasedDir, program), args...)
	cmd.Env = f.Command(program).Env
	return cmd
}

// callTool starts an MCP server for one call. It returns the structured result, which is nil if the call was refused.
func callTool(t *testing.T, server *exec.Cmd, tool string, args map[string]any) map[string]any {
	t.Helper()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, nil).Connect(t.Context(), &sdk.CommandTransport{Command: server}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: tool, Arguments: args})
	if err != nil {
		t.Fatal(err)
	}
	structured, _ := result.StructuredContent.(map[string]any)
	return structured
}

func TestMCP_SessionsOfTheReleasedServerStayReachable(t *testing.T) {
	t.Parallel()
	f := providertest.NewFleet(t, binDir, "")
	released := func(tool string, args map[string]any) map[string]any {
		return callTool(t, releasedCommand(f, "submit", "mcp"), tool, args)
	}
	made, _ := released("new_sandbox_session", nil)["sandbox_session_id"].(string)
	released("run_command", map[string]any{"command": "touch usual"})
	released("run_command", map[string]any{"command": "touch made", "sandbox_session_id": made})
	providertest.Start(t, releasedCommand(f, "worker", "stop")).Wait().WantStatus(0)

	for _, c := range []struct {
		flag, session string
		want          any
	}{
		{"--session=default", "", "usual\n"},
		{"--session=default", made, "made\n"},
		{"--session=" + made, "", "made\n"},
		{"--all-sessions", "default", "usual\n"},
		{"--all-sessions", made, "made\n"},
		{"--session=another", made, nil},
	} {
		got := callTool(t, f.Command("submit", "mcp", c.flag), "run_command", map[string]any{"command": "ls", "sandbox_session_id": c.session})["stdout"]
		if got != c.want {
			t.Errorf("with %s, ls in the session %q gave %v, want %v", c.flag, c.session, got, c.want)
		}
	}
}
