package files

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestTask_StartsAtTheJobsOwnFolders(t *testing.T) {
	t.Parallel()
	top := t.TempDir()
	for _, name := range []string{"workspace", "workspace/sub", "app", "home"} {
		if err := os.Mkdir(filepath.Join(top, name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(top, name, "f"), []byte(name), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		dir, path string
		anywhere  bool
		want      string
	}{
		{"", "f", false, "workspace"},
		{top + "/workspace", "f", false, "workspace"},
		{"/workspace/sub", "f", false, "workspace/sub"},
		{top + "/app", "f", false, "app"},
		{top + "/app", "/workspace/f", false, "workspace"},
		{top + "/app", "../home/f", true, "home"},
		{top + "/app", "~/f", true, "home"},
		{"", "~/f", false, ""},
	} {
		op := stream.FileOp{Op: wire.OpGet, Path: c.path, Anywhere: c.anywhere}
		if c.anywhere {
			op.Path, op.GivenPath = wire.AbsolutePath(c.path, "/a/guess"), c.path
		}
		var got strings.Builder
		exit := Task{FileOp: op, Workspace: top + "/workspace", Home: top + "/home", Dir: c.dir}.Do(nil, &got)
		if got.String() != c.want {
			t.Errorf("%s from %q holds %q, %v; want %q", c.path, c.dir, &got, exit.Error, c.want)
		}
	}
}
