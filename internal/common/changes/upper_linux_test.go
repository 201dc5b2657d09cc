package changes_test

import (
	"errors"
	"io"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/internal/testing/testmounts"
	"github.com/sandyard-project/sandyard/internal/testing/testproperty"
	"github.com/sandyard-project/sandyard/internal/testing/testtree"
)

// forkOf mounts an overlay on lower, and returns a mirror of its upper folder onto a copy of lower.
func forkOf(t *testing.T, lower string, marks changes.Dialect) (m *mirror, merged, copied string) {
	m, _, copied = newMirror(t)
	m.from = workspace(lower)
	m.update(t)
	upper, work, merged := t.TempDir(), t.TempDir(), t.TempDir()
	options := map[changes.Dialect]string{changes.TrustedMarks: "redirect_dir=on", changes.UserMarks: "userxattr"}[marks]
	must(t, unix.Mount("overlay", merged, "overlay", 0, options+",volatile,index=off,metacopy=off,lowerdir="+lower+",upperdir="+upper+",workdir="+work))
	t.Cleanup(func() { must(t, unix.Unmount(merged, 0), os.Chmod(work+"/work", 0o700)) })
	m.from.Folders, m.index = []changes.Folder{{Name: "workspace", Path: upper, Upper: marks, Merged: merged}}, nil
	return m, merged, copied
}

func TestPack_LayersOfAnUpperFolderEqualTheOverlay(t *testing.T) {
	t.Parallel()
	if !testmounts.Own(t) {
		return
	}
	dialects := []changes.Dialect{changes.UserMarks}
	if unix.Setxattr(t.TempDir(), "trusted.probe", nil, 0) == nil { // only for the host's root
		dialects = append(dialects, changes.TrustedMarks)
	}
	// An overlay splits an inherited hard link at the first write.
	isLink := func(e testtree.Edit) bool { return e.Verb == "link" }
	moves := testtree.Edits{{Verb: "move", Path: "a", Other: "c"}, {Verb: "move", Path: "b", Other: "a"}}
	for _, marks := range dialects {
		for _, rounds := range testproperty.Cases(t, 10, drawRounds) {
			lower := t.TempDir()
			slices.DeleteFunc(slices.Clone(rounds[0]), isLink).Apply(lower)
			m, merged, copied := forkOf(t, lower, marks)
			for _, edits := range []testtree.Edits{rounds[1], moves, rounds[2], moves, rounds[3]} {
				edits.Apply(merged)
				m.update(t)
				testtree.RequireSame(t, testtree.Describe(t, copied), testtree.Describe(t, merged))
			}
			if names := m.update(t); len(names) > 0 {
				t.Fatalf("with no edit the layer has %q, want nothing", names)
			}
		}
	}
	if len(dialects) > 1 {
		lower := t.TempDir()
		must(t, write(lower+"/a/file", "1"))
		m, merged, _ := forkOf(t, lower, changes.TrustedMarks)
		moves.Apply(merged)
		m.from.Folders[0].Merged = ""
		if _, err := changes.Pack(t.Context(), io.Discard, m.from, nil); !errors.Is(err, changes.ErrNeedsMerged) {
			t.Errorf("Pack of a renamed folder: %v, want %v", err, changes.ErrNeedsMerged)
		}
	}
}
