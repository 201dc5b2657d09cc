package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

var modified = time.Unix(1_700_000_000, 0)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

// tarOf makes an archive from lines of the form that describe writes:
// "name/ MODE", "name MODE content" and "name -> target".
func tarOf(t testing.TB, entries ...string) []byte {
	t.Helper()
	var buf bytes.Buffer
	tw := tar.NewWriter(&buf)
	for _, e := range entries {
		words := append(strings.SplitN(e, " ", 3), "")
		h, content := &tar.Header{Name: words[0], ModTime: modified}, ""
		switch words[1] {
		case "->":
			h.Typeflag, h.Linkname = tar.TypeSymlink, words[2]
		case "hardlink":
			h.Typeflag, h.Linkname = tar.TypeLink, words[2]
		case "device":
			h.Typeflag = tar.TypeChar
		case "fifo":
			h.Typeflag = tar.TypeFifo
		default:
			_, err := fmt.Sscanf(words[1], "%o", &h.Mode)
			must(t, err)
			content, h.Size = words[2], int64(len(words[2]))
		}
		must(t, tw.WriteHeader(h))
		_, err := io.WriteString(tw, content)
		must(t, err)
	}
	must(t, tw.Close())
	return buf.Bytes()
}

func unlockTree(root *os.Root, name string) {
	if info, err := root.Lstat(name); err != nil || !info.IsDir() {
		return
	}
	unlock(root, name)
	names, _ := Children(root, name)
	for _, child := range names {
		unlockTree(root, path.Join(name, child))
	}
}

// tree returns a new folder that holds the entries.
func tree(t testing.TB, entries ...string) *os.Root {
	t.Helper()
	root, err := os.OpenRoot(t.TempDir())
	must(t, err)
	t.Cleanup(func() {
		unlockTree(root, ".")
		root.Close()
	})
	must(t, errOf(Unpack(bytes.NewReader(tarOf(t, entries...)), root, 1<<20, UnpackOptions{})))
	return root
}

func describe(t *testing.T, root *os.Root, folder string) []string {
	t.Helper()
	names, err := Children(root, folder)
	must(t, err)
	var lines []string
	for _, name := range names {
		name = path.Join(folder, name)
		info, err := root.Lstat(name)
		must(t, err)
		mode := uint32(info.Mode() &^ fs.ModeType)
		switch {
		case info.IsDir():
			lines = append(append(lines, fmt.Sprintf("%s/ %o", name, mode)), describe(t, root, name)...)
		case isSymlink(info):
			target, err := root.Readlink(name)
			must(t, err)
			lines = append(lines, name+" -> "+target)
		default:
			content, err := root.ReadFile(name)
			must(t, err)
			lines = append(lines, fmt.Sprintf("%s %o %s", name, mode, content))
		}
	}
	return lines
}

func wantTree(t *testing.T, root *os.Root, want ...string) {
	t.Helper()
	if got := describe(t, root, "."); !slices.Equal(got, want) {
		t.Errorf("the folder holds\n%q, want\n%q", got, want)
	}
}

func TestPack_SurvivesTheRoundTrip(t *testing.T) {
	t.Parallel()
	entries := []string{
		"empty/ 750", "loop -> .", strings.Repeat("n", 200) + " 600 long", "out -> /no/such/place",
		"ro/ 555", "ro/in/ 500", "ro/in/f 444 x", "run 755 #!", "é 644 accent",
	}
	from, to := tree(t, entries...), tree(t)
	must(t, syscall.Mkfifo(path.Join(from.Name(), "fifo"), 0o600))
	var first, second bytes.Buffer
	must(t, errOf(Pack(&first, from, PackOptions{})))
	must(t, errOf(Pack(&second, from, PackOptions{})))
	if !bytes.Equal(first.Bytes(), second.Bytes()) {
		t.Error("two archives of one folder differ, want the same bytes")
	}
	must(t, errOf(Unpack(&first, to, 1<<20, UnpackOptions{})))
	wantTree(t, to, entries...)
	for _, name := range []string{"ro", "ro/in/f"} {
		info, err := to.Stat(name)
		must(t, err)
		if !info.ModTime().Equal(modified) {
			t.Errorf("%s was modified at %v, want %v", name, info.ModTime(), modified)
		}
	}
}

func TestUnpack_MakesParentsAndDropsSetuid(t *testing.T) {
	t.Parallel()
	wantTree(t, tree(t, "./ 777", "./a/b/f 6755 x", "a/ 3750"), "a/ 750", "a/b/ 755", "a/b/f 755 x")
}

func TestUnpack_RefusesBadEntries(t *testing.T) {
	t.Parallel()
	for _, entries := range [][]string{
		{"../f 644 x"},
		{"a/../../f 644 x"},
		{"/f 644 x"},
		{". 644 x"},
		{"f 644 x", "g hardlink f"},
		{"d device"},
		{"p fifo"},
		{"l -> "},
		{"l -> ..", "l/f 644 x"},
		{"l -> ../f", "l 644 x"},
		{"l -> ..", "l/ 777"},
		{"d/ 755", "l -> d", "l/f 644 x"},
		{"f 644 x", "f 644 y"},
		{"f 644 x", "f/g 644 y"},
		{strings.Repeat("n", 300) + " 644 x"},
	} {
		outer := tree(t, "stage/ 700")
		stage, err := outer.OpenRoot("stage")
		must(t, err)
		if _, err := Unpack(bytes.NewReader(tarOf(t, entries...)), stage, 100, UnpackOptions{}); wire.CodeOf(err) != wire.CodeInvalidRequest {
			t.Errorf("Unpack(%.40q) = %v, want invalid_request", entries, err)
		}
		must(t, errors.Join(stage.Close(), RemoveAll(outer, "stage")))
		wantTree(t, outer)
	}
}

func TestUnpack_KeepsToItsBudget(t *testing.T) {
	t.Parallel()
	data := tarOf(t, "a/b/f 644 123", "g 644 45")
	for limits, want := range map[budget]wire.Code{
		{bytes: 5, entries: 4, nameBytes: 4}: "",
		{bytes: 4, entries: 4, nameBytes: 4}: wire.CodeTooLarge,
		{bytes: 5, entries: 3, nameBytes: 4}: wire.CodeTooLarge,
		{bytes: 5, entries: 4, nameBytes: 3}: wire.CodeTooLarge,
	} {
		if _, err := unpack(bytes.NewReader(data), tree(t), limits, UnpackOptions{}); wire.CodeOf(err) != want || want == "" && err != nil {
			t.Errorf("unpack within %+v = %v, want code %q", limits, err, want)
		}
	}
}

func TestUnpack_CountsTheHolesOfASparseFile(t *testing.T) {
	t.Parallel()
	data, err := os.ReadFile("testdata/sparse-1g.tar") // GNU tar's archive of 1 GiB of holes
	must(t, err)
	root := tree(t)
	if _, err := Unpack(bytes.NewReader(data), root, 1<<20, UnpackOptions{}); wire.CodeOf(err) != wire.CodeTooLarge {
		t.Errorf("Unpack = %v, want too_large", err)
	}
	wantTree(t, root)
}

func TestUnpack_TellsABrokenReaderFromABrokenArchive(t *testing.T) {
	t.Parallel()
	cut := tarOf(t, "f 644 content")[:515]
	if _, err := Unpack(bytes.NewReader(cut), tree(t), 100, UnpackOptions{}); wire.CodeOf(err) != wire.CodeInvalidRequest {
		t.Errorf("Unpack of a cut archive = %v, want invalid_request", err)
	}
	broken := io.MultiReader(bytes.NewReader(cut), iotest.ErrReader(io.ErrClosedPipe))
	if _, err := Unpack(broken, tree(t), 100, UnpackOptions{}); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("Unpack from a broken reader = %v, want %v", err, io.ErrClosedPipe)
	}
}

func TestMerge_MovesIntoPlace(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, to, after string }{
		"a file, with its parents": {"s 600 new", "a/b", "a/ 755, a/b 600 new"},
		"over a file":              {"s 600 new, f 644 old", "f", "f 600 new"},
		"into the root":            {"s/f 644 new, g 644 old", ".", "f 644 new, g 644 old"},
		"a read-only folder":       {"s/ 555, s/f 444 new, a/ 755", "a/d", "a/ 755, a/d/ 555, a/d/f 444 new"},
		"into a read-only folder": {
			"s/ 500, s/f 644 new, s/sub/ 555, d/ 555, d/f 444 old, d/kept 644 old", "d",
			"d/ 555, d/f 644 new, d/kept 644 old, d/sub/ 555",
		},
		"over symlinks": {
			"s/f 644 new, s/sub/g 644 new, d/f -> ../x/g, d/sub -> ../x, x/g 644 old", "d",
			"d/ 755, d/f 644 new, d/sub/ 755, d/sub/g 644 new, x/ 755, x/g 644 old",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			root := tree(t, strings.Split(c.before, ", ")...)
			must(t, Merge(root, "s", c.to))
			wantTree(t, root, strings.Split(c.after, ", ")...)
		})
	}
}

func TestMerge_MovesNothingOnAClash(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, to string }{
		"a file over a folder":    {"s/a 644 new, s/z 644 new, d/z/ 755", "d"},
		"a folder over a file":    {"s/a 644 new, s/z/ 755, d/ 555, d/z 644 old", "d"},
		"beneath a file":          {"s 644 new, f 644 old", "f/g"},
		"out through a symlink":   {"s 644 new, up -> ..", "up/g"},
		"over the staging folder": {"s/a 644 new, s/s/b 644 new", "."},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			root := tree(t, strings.Split(c.before, ", ")...)
			before := describe(t, root, ".")
			if err := Merge(root, "s", c.to); wire.CodeOf(err) != wire.CodeInvalidRequest {
				t.Errorf("Merge = %v, want invalid_request", err)
			}
			wantTree(t, root, before...)
		})
	}
}

func TestRemoveAll_GetsThroughReadOnlyFoldersAndFollowsNoSymlink(t *testing.T) {
	t.Parallel()
	root := tree(t, "d/ 555", "d/shut/ 0", "d/shut/f 0 x", "d/l -> ../kept", "kept/ 555", "kept/f 444 x")
	must(t, RemoveAll(root, "d"))
	must(t, RemoveAll(root, "missing"))
	wantTree(t, root, "kept/ 555", "kept/f 444 x")
}

func TestMerge_UndoesItsMovesIfOneFails(t *testing.T) {
	t.Parallel()
	root := tree(t, "d/ 555", "d/a 644 old", "d/l -> a", "d/z/ 755", "s/a 644 new", "s/b/f 644 new", "s/l/f 644 new", "s/z 644 new")
	before := describe(t, root, "d")
	m := &merger{root: root, stage: "s", spares: "spares", source: cursorAt(root, "s"), target: cursorAt(root, "d"), spare: cursorAt(root, "spares")}
	if err := m.moveFolder("s", "d", nil); err == nil { // as if z had become a folder after the check
		t.Error("moveFolder succeeded, want an error")
	}
	must(t, RemoveAll(root, "s"))
	wantTree(t, root, append([]string{"d/ 555"}, before...)...)
}
