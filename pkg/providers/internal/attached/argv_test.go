package attached

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestArgv_RunsCodeAsAFileAndRemovesIt(t *testing.T) {
	t.Parallel()
	var settings providers.Settings
	settings.Toolchain.Runtimes = map[string][]string{"sh": {"sh"}}
	const code = `. "${0%/*}/near"; if [ $# = 0 ]; then echo "$word $(cat) $(ls -A)"; sh "$0" child; exit 3; fi; echo "$1"`
	argv, err := (&sandbox{provider: &provider{settings: settings}}).argv(&wire.ExecutionRequest{Op: wire.OpCode, Language: "sh", Code: code})
	if err != nil {
		t.Fatal(err)
	}
	dir, temp := t.TempDir(), t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "near"), []byte("word=near"), 0o644); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdin = dir, strings.NewReader("fed")
	cmd.Env = append(cmd.Environ(), "TMPDIR="+temp)
	got, _ := cmd.CombinedOutput()
	if want := "near fed near\nchild\n"; string(got) != want || cmd.ProcessState.ExitCode() != 3 {
		t.Errorf("got %q and %v, want %q and exit status 3", got, cmd.ProcessState, want)
	}
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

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
