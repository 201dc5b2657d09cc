package files

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// packed returns the index and the archive of a folder whose files, one for each letter of names, hold text.
func packed(t *testing.T, names, text string) (index, tar []byte) {
	t.Helper()
	root, err := os.OpenRoot(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	for _, name := range names {
		if root.WriteFile(string(name), []byte(text), 0o644) != nil || root.Chtimes(string(name), time.Time{}, time.Unix(1, 0)) != nil {
			t.Fatal("cannot make the files")
		}
	}
	var entries archive.Index
	var out bytes.Buffer
	if _, err := archive.Pack(&out, root, archive.PackOptions{Visit: func(e archive.Entry, _ bool) { entries = append(entries, e) }}); err != nil {
		t.Fatal(err)
	}
	return entries.Encode(), out.Bytes()
}

func TestPut_TakesOnlyWhatItsSignedIndexLists(t *testing.T) {
	t.Parallel()
	signed, _ := packed(t, "ab", "1")
	hash := wire.NewContentHash()
	hash.Write(signed)
	for _, c := range []struct {
		names, text string
		ownIndex    bool
		want        wire.Status
	}{
		{"ab", "1", false, wire.StatusCompleted},
		{"ab", "2", false, wire.StatusRefused},
		{"ab", "2", true, wire.StatusRefused},
		{"a", "1", false, wire.StatusRefused},
		{"abc", "1", false, wire.StatusRefused},
	} {
		index, tar := packed(t, c.names, c.text)
		if !c.ownIndex {
			index = signed
		}
		task := Task{Workspace: t.TempDir(), Staging: StagingFolder + "/1", FileOp: stream.FileOp{
			Op: wire.OpPut, Path: ".", Content: &wire.Content{Folder: true, Mode: 0o755, Size: 1 << 20}, Sync: &wire.Sync{Compare: true, Index: hash.Sum(nil)},
		}}
		exit := task.Do(io.MultiReader(bytes.NewReader(index), bytes.NewReader(tar)), io.Discard)
		_, err := os.Stat(filepath.Join(task.Workspace, "a"))
		if exit.Status != c.want || (err == nil) != (c.want == wire.StatusCompleted) {
			t.Errorf("%+v is %s (%v), and its first file gives %v", c, exit.Status, exit.Error, err)
		}
	}
}
