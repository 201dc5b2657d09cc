package attached

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestArgv_ShowsNoShellWhatTheRequestChose(t *testing.T) {
	t.Parallel()
	const sum = "a[$(echo ran >&2)]" // bash evaluates what is assigned to OPTIND
	var settings providers.Settings
	settings.Env, settings.Toolchain.Runtimes = map[string]string{"A": "profile"}, map[string][]string{"show": {"cat"}}
	s, dir := &sandbox{provider: &provider{settings: settings}}, t.TempDir()
	if err := os.MkdirAll(filepath.Join(dir, "-", "here"), 0o755); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		request wire.ExecutionRequest
		want    string
	}{
		{wire.ExecutionRequest{Op: wire.OpRun, Argv: []string{"printenv", "OPTIND"}, Env: map[string]string{"OPTIND": sum}}, sum + "\n"},
		{wire.ExecutionRequest{Op: wire.OpRun, Argv: []string{"printenv", "A", "a-b c"}, Env: map[string]string{"A": "'", "a-b c": "*"}}, "'\n*\n"},
		{wire.ExecutionRequest{Op: wire.OpRun, Argv: []string{"ls"}, Cwd: "-"}, "here\n"},
		{wire.ExecutionRequest{Op: wire.OpCode, Language: "show", Code: sum, Env: map[string]string{"OPTIND": sum}}, sum},
	} {
		argv, err := s.argv(&c.request)
		if err != nil {
			t.Fatal(err)
		}
		for _, shell := range []string{"sh", "bash"} {
			cmd := exec.Command(shell, argv[1:]...)
			cmd.Dir = dir
			if got, err := cmd.CombinedOutput(); err != nil || string(got) != c.want {
				t.Errorf("%s printed %q, %v; want %q", cmd, got, err, c.want)
			}
		}
	}
	_, err := s.argv(&wire.ExecutionRequest{Op: wire.OpRun, Argv: []string{"a=b", "true"}, Env: map[string]string{"K": "v"}})
	if wire.CodeOf(err) != wire.CodeInvalidRequest {
		t.Errorf("a program that env would take for a variable: error %v, want invalid_request", err)
	}
}
