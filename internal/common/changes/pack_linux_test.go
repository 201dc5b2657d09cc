package changes_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/internal/testing/testproperty"
	"github.com/sandyard-project/sandyard/internal/testing/testtree"
)

func must(t testtree.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatalf("%v", err)
	}
}

func workspace(path string) changes.Tree {
	return changes.Tree{Folders: []changes.Folder{{Name: "workspace", Path: path}}}
}

// A mirror is a folder that follows another by layers alone.
type mirror struct {
	from, to changes.Tree
	index    changes.Index
}

func newMirror(t *testing.T) (m *mirror, from, to string) {
	from, to = t.TempDir(), t.TempDir()
	t.Cleanup(func() { must(t, archive.Empty(from, to)) })
	return &mirror{from: workspace(from), to: workspace(to)}, from, to
}

// update returns the names in the layer.
func (m *mirror) update(t testtree.T) (names []string) {
	t.Helper()
	var layer bytes.Buffer
	packed, err := changes.Pack(context.Background(), &layer, m.from, m.index)
	must(t, err)
	m.index = packed.Index
	must(t, changes.Unpack(context.Background(), bytes.NewReader(layer.Bytes()), m.to))
	for in := tar.NewReader(&layer); ; {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			return names
		}
		must(t, err)
		names = append(names, h.Name)
	}
}

func (m *mirror) requireSame(t testtree.T) {
	t.Helper()
	testtree.RequireSame(t, testtree.Describe(t, m.to.Folders[0].Path), testtree.Describe(t, m.from.Folders[0].Path))
}

func write(path, text string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644))
}

func drawRounds(t *rapid.T) []testtree.Edits {
	return []testtree.Edits{testtree.Draw(t, 30), testtree.Draw(t, 12), testtree.Draw(t, 12), testtree.Draw(t, 12)}
}

func TestPack_LayersOfRandomEditsEqualTheTree(t *testing.T) {
	t.Parallel()
	for _, rounds := range testproperty.Cases(t, 25, drawRounds) {
		m, from, to := newMirror(t)
		for _, edits := range rounds {
			edits.Apply(from)
			m.update(t)
			m.requireSame(t)
		}
		if names := m.update(t); len(names) > 0 {
			t.Fatalf("with no edit the layer has %q, want nothing", names)
		}
		// The copy is the original of a fork, whose layers lead back.
		index, err := changes.Scan(t.Context(), m.to)
		must(t, err)
		back := &mirror{from: m.to, to: m.from, index: index}
		if names := back.update(t); len(names) > 0 {
			t.Fatalf("after Scan the layer has %q, want nothing", names)
		}
		rounds[1].Apply(to)
		back.update(t)
		back.requireSame(t)
	}
}

func TestEdits_ScriptMakesTheSameTreeAsApply(t *testing.T) {
	t.Parallel()
	edits := testproperty.Cases(t, 1, func(t *rapid.T) testtree.Edits { return testtree.Draw(t, 40) })[0]
	run := func(folder, script string) string {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", script+testtree.DescribeScript(false))
		cmd.Dir = folder
		out, err := cmd.CombinedOutput()
		must(t, err)
		return string(out)
	}
	applied := t.TempDir()
	edits.Apply(applied)
	want := run(applied, "")
	if want == "" {
		t.Fatal("the edits made nothing")
	}
	testtree.RequireSame(t, run(t.TempDir(), edits.Script()), want)
}

func TestPack_WritesOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	m, from, _ := newMirror(t)
	must(t, write(from+"/src/a", "1"), write(from+"/src/b", "1"), write(from+"/docs/c", "1"), write(from+"/old/.wh.d", "1"), write(from+"/skipped/e", "1"))
	m.from.Skip = []string{"workspace/skipped"}
	m.update(t)
	before, err := os.Stat(from + "/src/a")
	must(t, err, write(from+"/src/a", "2"), os.Chtimes(from+"/src/a", before.ModTime(), before.ModTime()), os.Remove(from+"/old/.wh.d"), write(from+"/skipped/e", "2"))
	want := []string{"workspace/", "workspace/old/", "workspace/old/.wh..wh~d", "workspace/src/", "workspace/src/a"}
	if got := m.update(t); !slices.Equal(got, want) {
		t.Errorf("the layer has %q, want %q", got, want)
	}
}

func TestPack_KeepsALinkWhoseFolderMoved(t *testing.T) {
	t.Parallel()
	m, from, _ := newMirror(t)
	must(t, write(from+"/a/file", "1"), os.Link(from+"/a/file", from+"/.wh.link"))
	m.update(t)
	must(t, os.Rename(from+"/a", from+"/b"))
	m.update(t)
	m.requireSame(t)
}

func TestPack_KeepsAttributesButNoOverlayMarks(t *testing.T) {
	t.Parallel()
	m, from, to := newMirror(t)
	set := func(name, attribute string) error { return unix.Setxattr(from+name, attribute, []byte("y\x00"), 0) }
	must(t, write(from+"/a/file", "1"), set("/a", "user.old"), set("/a/file", "user.a=b%3D"), unix.Chmod(from+"/a/file", 0o6755))
	m.update(t)
	must(t, unix.Removexattr(from+"/a", "user.old"), set("/a", "user.new"))
	m.update(t)
	m.requireSame(t)
	must(t, set("/a", "user.overlay.opaque"))
	m.update(t)
	if _, err := unix.Getxattr(to+"/a", "user.overlay.opaque", nil); !errors.Is(err, unix.ENODATA) {
		t.Errorf("reading the copy's overlay mark: %v, want %v", err, unix.ENODATA)
	}
}

func TestPack_MapsOwners(t *testing.T) {
	t.Parallel()
	from := t.TempDir()
	tree := workspace(from)
	tree.Owners = changes.Owners{UIDs: changes.IDMap{{Layer: 7, Disk: os.Getuid(), Size: 1}}, GIDs: changes.IDMap{{Layer: 7, Disk: os.Getgid() + 1, Size: 1}}}
	var layer bytes.Buffer
	_, err := changes.Pack(t.Context(), &layer, tree, nil)
	must(t, err)
	h, err := tar.NewReader(&layer).Next()
	must(t, err)
	if h.Uid != 7 || h.Gid != 65534 {
		t.Errorf("the owner is %d:%d, want 7:65534", h.Uid, h.Gid)
	}
}

func TestPack_NeedsNoCapabilityForWhatItsOwnerClosed(t *testing.T) {
	t.Parallel()
	m, from, to := newMirror(t)
	m.from.Owners.AgentOnly, m.to.Owners.AgentOnly = true, true
	runtime.LockOSThread() // the thread ends with the test
	must(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]))
	names, modes := []string{"/a/b/file", "/a/b", "/a", ""}, []os.FileMode{0, 0o555, 0, 0o100}
	closeAll := func() {
		for i, name := range names {
			must(t, os.Chmod(from+name, modes[i]))
		}
	}
	openAll := func(top string) {
		for i, name := range slices.Backward(names) {
			info, err := os.Stat(top + name)
			must(t, err, os.Chmod(top+name, 0o700))
			if info.Mode().Perm() != modes[i] {
				t.Errorf("%s has the mode %v, want %v", top+name, info.Mode(), modes[i])
			}
		}
	}
	must(t, write(from+"/a/b/file", "1"), write(from+"/a/b/gone/x", "1"), os.Chmod(from+"/a/b/gone", 0), os.Link(from+"/a/b/file", from+"/link"))
	must(t, unix.Setxattr(from+"/a/b/file", "user.x", []byte("y"), 0))
	closeAll()
	m.update(t)
	openAll(from)
	must(t, write(from+"/a/b/file", "2"), archive.RemovePath(from+"/a/b/gone"))
	closeAll()
	m.update(t)
	if again := m.update(t); slices.Contains(again, "workspace/a/b/file") {
		t.Errorf("with no edit the layer has %q, want no file", again)
	}
	openAll(from)
	openAll(to)
	m.requireSame(t)
}

func TestPack_GoesDeeperThanPathMax(t *testing.T) {
	t.Parallel()
	m, from, to := newMirror(t)
	open := func(top string) *os.Root {
		root, err := os.OpenRoot(top)
		must(t, err)
		t.Cleanup(func() { root.Close() })
		return root
	}
	original, deep := open(from), strings.Repeat(strings.Repeat("d", 99)+"/", 60)
	must(t, original.MkdirAll(deep, 0o755), original.WriteFile(deep+"file", []byte("1"), 0o644), write(from+"/z", "after"))
	m.update(t)
	if got, err := open(to).ReadFile(deep + "file"); string(got) != "1" {
		t.Errorf("the deep file has %q, %v; want 1", got, err)
	}
	must(t, original.MkdirAll(deep+deep+deep, 0o755))
	if _, err := changes.Pack(t.Context(), io.Discard, m.from, nil); !errors.Is(err, changes.ErrTooLarge) {
		t.Errorf("Pack of a path of 18,000 bytes: %v, want %v", err, changes.ErrTooLarge)
	}
}

func TestPack_KeepsHolesUpToACap(t *testing.T) {
	t.Parallel()
	m, from, to := newMirror(t)
	must(t, write(from+"/sparse", "1"), os.Truncate(from+"/sparse", 1<<20))
	m.update(t)
	m.requireSame(t)
	var status unix.Stat_t
	must(t, unix.Stat(to+"/sparse", &status), os.Truncate(from+"/sparse", 5<<30))
	if status.Blocks*512 > 64<<10 {
		t.Errorf("the copy takes %d bytes, want a hole", status.Blocks*512)
	}
	if _, err := changes.Pack(t.Context(), io.Discard, m.from, m.index); !errors.Is(err, changes.ErrTooLarge) || !strings.Contains(err.Error(), "workspace/sparse") {
		t.Errorf("Pack of a hole of 5 GiB: %v, want %v and the file's name", err, changes.ErrTooLarge)
	}
}

func TestPack_SeesWritesThroughASharedMapping(t *testing.T) {
	t.Parallel()
	inMemory, err := os.MkdirTemp("/dev/shm", "changes-") //nolint:usetesting // it must be a tmpfs
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(inMemory)) })
	for _, from := range []string{t.TempDir(), inMemory} {
		m := &mirror{from: workspace(from), to: workspace(t.TempDir())}
		must(t, write(from+"/db", "0000"))
		m.update(t)
		f, err := os.OpenFile(from+"/db", os.O_RDWR, 0)
		must(t, err)
		pages, err := unix.Mmap(int(f.Fd()), 0, 4, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		must(t, err, f.Close())
		for range 3 {
			pages[0]++
			m.update(t)
			m.requireSame(t)
		}
		must(t, unix.Munmap(pages))
	}
}

func TestPack_RefusesADamagedIndex(t *testing.T) {
	t.Parallel()
	m, _, _ := newMirror(t)
	m.update(t)
	m.index[len(m.index)/2] ^= 1
	var layer bytes.Buffer
	if _, err := changes.Pack(t.Context(), &layer, m.from, m.index); !errors.Is(err, changes.ErrIndex) || layer.Len() > 0 {
		t.Errorf("Pack wrote %d bytes with %v, want none and %v", layer.Len(), err, changes.ErrIndex)
	}
}

func BenchmarkPack_AfterASmallEdit(b *testing.B) {
	for _, files := range []int{20_000, 200_000} {
		b.Run(fmt.Sprint(files), func(b *testing.B) {
			from := b.TempDir()
			for i := range files {
				must(b, write(fmt.Sprintf("%s/%d/%d/file-%d.js", from, i/1000, i/10, i), "x"))
			}
			index, err := changes.Scan(b.Context(), workspace(from))
			must(b, err, write(from+"/0/0/file-0.js", "edited"))
			var layer bytes.Buffer
			for b.Loop() {
				layer.Reset()
				_, err := changes.Pack(b.Context(), &layer, workspace(from), index)
				must(b, err)
			}
			b.ReportMetric(float64(layer.Len()), "tar-bytes")
			b.ReportMetric(float64(len(index)), "index-bytes")
		})
	}
}
