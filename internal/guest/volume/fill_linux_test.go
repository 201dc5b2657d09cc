package volume

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestBegin_LeavesTheOldFilesOrTheNewAfterAnyKill(t *testing.T) {
	t.Parallel()
	old, fresh := []string{"home/old", "workspace/old"}, []string{"home/b", "workspace/a", "workspace/c"}
	in := func(stage string, names ...string) (paths []string) {
		for _, name := range names {
			paths = append(paths, filepath.Join(State, stage, name))
		}
		return paths
	}
	for name, c := range map[string]struct {
		left, want []string
		serial     uint64
	}{
		"while unpacking":      {slices.Concat(old, in(staged, "workspace/a")), old, 0},
		"when all is unpacked": {slices.Concat(old, in(staged, serialFile), in(staged, fresh...)), old, 0},
		"before removing":      {slices.Concat(old, in(whole, serialFile), in(whole, fresh...)), fresh, 7},
		"while removing":       {slices.Concat(old[:1], in(whole, serialFile), in(whole, fresh...)), fresh, 7},
		"while moving":         {slices.Concat(fresh[:2], in(moving, serialFile, fresh[2])), fresh, 7},
		"before clearing up":   {slices.Concat(fresh, in("", serialFile), in(moving, "workspace/")), fresh, 7},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := exchange{Volume: Volume{Path: t.TempDir()}}
			for _, name := range append(c.left, "workspace/", "home/", "tmp/") {
				path := filepath.Join(e.Path, name)
				err := os.MkdirAll(filepath.Dir(path), 0o755)
				if slices.Contains([]string{Workspace, Home, Temp}, filepath.Base(path)) {
					err = errors.Join(err, os.MkdirAll(path, 0o755))
				} else {
					err = errors.Join(err, save(path, uint64(7)))
				}
				if err != nil {
					t.Fatal(err)
				}
			}
			held, err := e.begin()
			got, _ := fs.Glob(os.DirFS(e.Path), "*/*")
			got = slices.DeleteFunc(got, func(path string) bool { return strings.HasSuffix(path, serialFile) })
			if err != nil || held.Serial != c.serial || !slices.Equal(got, c.want) {
				t.Errorf("got %v under the serial %d (%v), want %v under %d", got, held.Serial, err, c.want, c.serial)
			}
		})
	}
}
