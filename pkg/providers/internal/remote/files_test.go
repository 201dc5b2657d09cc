package remote

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestFileHelper_LeavesTheWorkspaceOnlyWithAnywhere(t *testing.T) {
	t.Parallel()
	workspace := t.TempDir()
	home, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	do := func(r wire.ExecutionRequest, stdin string) (stdout, report string) {
		t.Helper()
		args, err := fileArguments(&r, home)
		if err != nil {
			t.Fatal(err)
		}
		var said bytes.Buffer
		cmd := exec.CommandContext(t.Context(), "python3", append([]string{"-I", "-c", source("files")}, args...)...)
		cmd.Dir, cmd.Stdin, cmd.Stderr = workspace, strings.NewReader(stdin), &said
		output, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v\n%s", r.Op, err, &said)
		}
		return string(output), said.String()
	}
	do(wire.ExecutionRequest{Op: wire.OpPut, Path: "~/new/f", File: &wire.Content{}, Anywhere: true}, "text")
	do(wire.ExecutionRequest{Op: wire.OpMove, Path: "~/new/f", To: "~/g", Anywhere: true}, "")
	if err := os.Symlink(home+"/g", workspace+"/link"); err != nil {
		t.Fatal(err)
	}
	if got, _ := do(wire.ExecutionRequest{Op: wire.OpGet, Path: "link", Anywhere: true}, ""); got != "text" {
		t.Errorf("the get gave %q, want the text", got)
	}
	if got, report := do(wire.ExecutionRequest{Op: wire.OpGet, Path: "link"}, ""); got != "" || !strings.Contains(report, "leads out") {
		t.Errorf("without Anywhere the get gave %q and %s, want a refusal", got, report)
	}
	listing, _ := do(wire.ExecutionRequest{Op: wire.OpList, Path: ".", Anywhere: true}, "")
	var e wire.FileEntry
	if json.Unmarshal([]byte(listing), &e) != nil || e.Path != "/workspace/link" || e.FinalPath != home+"/g" || e.FinalType != "file" || e.Owner == "" {
		t.Errorf("the listing is %s, want the link with its owner and where it leads", listing)
	}
	do(wire.ExecutionRequest{Op: wire.OpRemove, Path: "~/g", Anywhere: true}, "")
	if left, _ := filepath.Glob(home + "/*"); len(left) != 1 {
		t.Errorf("the home holds %q, want only the new folder", left)
	}
}
