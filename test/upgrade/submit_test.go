//go:build upgrade

package upgrade

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestReleasedSubmit_WorksOnTheNewWorker(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t, binDir, 1)
	cluster.NewWorker().Start("profiles: {default: {}}")
	agent := releasedAgent{t, cluster.Agent()}
	submit := agent.submit
	feed := func(stdin string, args ...string) providertest.Outcome {
		t.Helper()
		cmd := agent.command(args...)
		cmd.Stdin = strings.NewReader(stdin)
		return providertest.Start(t, cmd).Wait()
	}
	task := func(args ...string) string {
		t.Helper()
		return strings.TrimSpace(submit(args...).WantStatus(0).Stdout)
	}
	submit("profiles").WantStatus(0).WantInStdout("default")

	// Commands, code and their failures.
	submit("run", "--env", "K=v", "--", "echo $K; echo err >&2; exit 3").Want(3, "v\n").WantInStderr("err")
	submit("run", "--json", "--", "echo", "a b").WantStatus(0).WantInStdout(`"status":"completed"`, `"stdout":"a b\n"`)
	submit("run", "--timeout", "1s", "--", "echo so far; sleep 60").Want(124, "so far\n")
	large := strings.Repeat("0123456789abcdef", 1<<17)
	feed(large, "run", "--stdin", "--", "cat").Want(0, large)
	submit("code", "--context", "c", "n = 6").Want(0, "")
	submit("code", "--context", "c", "n * 7").Want(0, "42\n")
	submit("code", "--context", "c", "1 / 0").WantStatus(1).WantInStderr("ZeroDivisionError")
	submit("install", "--", "requests").Want(125, "").WantInStderr("permission_denied")
	feed(`{"op":"run","command":"echo one"}`+"\n"+`{"op":"code","code":"print(2)"}`, "batch").WantStatus(0).WantInStdout(`"one\n"`, `"2\n"`)
	submit("shell", "--", "echo", "typed").WantStatus(0).WantInStdout("typed")

	// Files.
	up, down := t.TempDir(), t.TempDir()
	testfleet.Check(t, os.WriteFile(filepath.Join(up, "file"), []byte(large), 0o644))
	for _, args := range [][]string{{"put", up, "a"}, {"mkdir", "b"}, {"mv", "a", "b/c"}, {"get", "b/c", down}} {
		submit(args...).WantStatus(0)
	}
	if got, err := os.ReadFile(filepath.Join(down, "file")); string(got) != large {
		t.Errorf("%d bytes came back (%v), want the %d that were put", len(got), err, len(large))
	}
	submit("ls", "b/c").Want(0, "file\n")
	submit("stat", "--json", "b/c/file").WantStatus(0).WantInStdout("0644")
	submit("rm", "b").WantStatus(0)
	submit("stat", "b").WantStatus(125).WantInStderr("not_found")

	// Tasks.
	greeter := task("run", "--background", "--", `read -r name; echo "hello, $name"`)
	submit("jobs").WantStatus(0).WantInStdout(greeter)
	submit("input", greeter, "Ada").WantStatus(0)
	submit("logs", greeter, "--follow").Want(0, "hello, Ada\n")
	signalled := task("run", "--background", "--", "exec sleep 300")
	submit("signal", signalled, "TERM").WantStatus(0)
	submit("result", "--wait", signalled).WantStatus(143)
	cancelled := task("run", "--detach", "--", "sleep 300")
	submit("cancel", cancelled).WantStatus(0)
	submit("result", "--wait", cancelled).WantStatus(130)

	// Sessions.
	submit("run", "--session", "brief", "--", "touch file").WantStatus(0)
	submit("sessions").WantStatus(0).WantInStdout("brief")
	submit("destroy", "brief", "--purge").WantStatus(0)
	submit("run", "--session", "brief", "--", "ls").Want(0, "")
}
