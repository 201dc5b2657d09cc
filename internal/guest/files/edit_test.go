package files

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestReplace_KeepsAllButTheText(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		file, old, new string
		all            bool
		want, summary  string
	}{
		{"a\nb\nc", "b", "x\ny", false, "a\nx\ny\nc", "replaced 1 match, at line 2"},
		{"a\r\nb\r\nc", "a\nb\n", "x\ny\nz\n", false, "x\r\ny\r\nz\r\nc", "replaced 1 match, at line 1"},
		{"a\r\nb", "b", "b\nc", false, "a\r\nb\r\nc", "replaced 1 match, at line 2"},
		{"a\nb\n", "a\r\nb", "x\r\ny", false, "x\ny\n", "replaced 1 match, at line 1"},
		{"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "a\nB\nB\nc\nd\n", false, "a\r\nB\nB\nc\r\nd\n", "replaced 1 match, at line 1"},
		{"a\r\nb\nc\r\n", "b\n", "", false, "a\r\nc\r\n", "replaced 1 match, at line 2"},
		{"\uFEFFa\n", "a", "b", false, "\uFEFFb\n", "replaced 1 match, at line 1"},
		{"\uFEFFa\n", "\uFEFFa", "b", false, "\uFEFFb\n", "replaced 1 match, at line 1"},
		{"caf\xe9 a\r", "a\r", "b", false, "caf\xe9 b", "replaced 1 match, at line 1"},
		{"a a\r\nb\na\n", "a", "x\ny", true, "x\r\ny x\r\ny\r\nb\nx\ny\n", "replaced 3 matches, at lines 1, 3"},
	} {
		got, summary, err := replace(c.file, wire.Edit{Old: c.old, New: c.new, All: c.all})
		if got != c.want || summary != c.summary || err != nil {
			t.Errorf("%q to %q in %q gives %q, %q, %v; want %q, %q", c.old, c.new, c.file, got, summary, err, c.want, c.summary)
		}
	}
}

func TestReplace_SaysWhyItCannot(t *testing.T) {
	t.Parallel()
	const code = "import os\n\ndef total(items):\n\treturn sum(items)\n\ndef mean(items):\n\treturn total(items) / len(items)\n"
	for _, c := range []struct{ file, old, want string }{
		{code, "(items):", "more than once, at lines 3, 6;"},
		{"aaa", "aa", "more than once, at line 1;"},
		{strings.Repeat("a\n", 30), "a", "19, 20 and on;"},
		{code, "def total(items):\n    return sum(items)\n", `at lines 3 to 4, where line 4 is "\treturn sum(items)"`},
		{code, "total(item) / len(item)", "at line 7,"},
		{code, "class Unrelated", "nor is anything like it"},
		{code, "new", "the same as the new"},
		{"\xff\xfea\x00", "a", "UTF-16"},
		{"a" + strings.Repeat("b", wire.MaxEditBytes-2), "a", "limit of 8 MiB"},
	} {
		if _, _, err := replace(c.file, wire.Edit{Old: c.old, New: "new"}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q in %.40q gives %v, want %q", c.old, c.file, err, c.want)
		}
	}
}

func FuzzReplace(f *testing.F) {
	f.Add("a\r\nb\nc", "b\nc", "x\n")
	f.Add("one two\n", "one too\n\n", "")
	f.Fuzz(func(t *testing.T, file, from, to string) {
		got, _, err := replace(file, wire.Edit{Old: from, New: to, All: true})
		file = withLineFeeds(file)
		if err != nil || strings.ContainsAny(file+from+to, "\r"+byteOrderMark) {
			return
		}
		if want := strings.ReplaceAll(file, from, to); withLineFeeds(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestEdit_FollowsASymlinkAndKeepsModeAndOwner(t *testing.T) {
	t.Parallel()
	for _, outside := range []bool{false, true} {
		task := Task{Workspace: t.TempDir(), Staging: StagingFolder + "/1"}
		dir, name := task.Workspace, "link"
		if outside {
			dir = t.TempDir()
			name = filepath.Join(dir, name)
		}
		file := filepath.Join(dir, "file")
		if os.WriteFile(file, []byte("old\n"), 0o600) != nil || os.Symlink("file", filepath.Join(dir, "link")) != nil {
			t.Fatal("cannot make the files")
		}
		_ = os.Chown(file, 7, 8) // only root can
		if err := os.Chmod(file, 0o750|fs.ModeSetuid); err != nil {
			t.Fatal(err)
		}
		before, _ := os.Stat(file)

		var out strings.Builder
		task.FileOp = stream.FileOp{Op: wire.OpEdit, Path: name, Anywhere: outside, Edit: &wire.Edit{Old: "old", New: "new"}}
		if exit := task.Do(nil, &out); exit.Error != nil || out.String() != "replaced 1 match, at line 1\n" {
			t.Fatalf("the edit gives %v and %q", exit.Error, &out)
		}
		if exit := task.Do(nil, &out); exit.Status != wire.StatusRefused {
			t.Errorf("the same edit again is %s, want it refused", exit.Status)
		}
		text, _ := os.ReadFile(file)
		after, _ := os.Stat(file)
		left, _ := os.ReadDir(dir)
		if string(text) != "new\n" || after.Mode() != before.Mode() || ownerOf(after).Uid != ownerOf(before).Uid || ownerOf(after).Gid != ownerOf(before).Gid || len(left) != 2 {
			t.Errorf("the file has %q, %v and the owner %d, among %v; want the new text, %v and %d", text, after.Mode(), ownerOf(after).Uid, left, before.Mode(), ownerOf(before).Uid)
		}
	}
}
