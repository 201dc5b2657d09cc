package archive

import (
	"bytes"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestExcludes_MeanWhatTheyDoInGitignore(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ patterns, excluded, kept string }{
		{"node_modules", "node_modules/ a/node_modules a/node_modules/b/c", "node_modules2 a/my_node_modules"},
		{"*.log", "a.log .log d/a.log a.log/f", "a.logs alog"},
		{"build/", "build/ a/build/ build/f", "build a/build"},
		{"/dist ./out", "dist dist/f out", "a/dist a/out"},
		{"src/*.c", "src/a.c", "src/d/a.c d/src/a.c"},
		{"docs/**/*.png", "docs/a.png docs/a/b/c.png", "a.png x/docs/a.png"},
		{"**/gen a/**", "gen x/y/gen a/b", "regen a/"},
		{"*.log !keep.log", "a.log", "keep.log d/keep.log"},
		{"a/* !a/b", "a/c", "a/b/ a/b/f"},
		{"a !a/b", "a/b", "b"},
		{`[!a]? \!x ^y* (z)+`, "bc !x ^y1 (z)+", "ac b y12 zzz"},
		{`**.log src/**.c \**x`, "a.log d/a.log src/a.c *ax", "alog src/d/a.c ax"},
		{"a/***/b", "a/b a/x/y/b", "b"},
		{`a|b* x{2}* \{y*`, "a|b1 x{2} {y", "a b xx"},
		{"*.pyc\r", "a.pyc", "a.py"},
	} {
		excludes, err := ParseExcludes(strings.Split(c.patterns, " "))
		must(t, err)
		for names, want := range map[string]bool{c.excluded: true, c.kept: false} {
			for name := range strings.FieldsSeq(names) {
				if got := excludes.Cover(strings.CutSuffix(name, "/")); got != want {
					t.Errorf("%q excludes %s: %v, want %v", c.patterns, name, got, want)
				}
			}
		}
	}
	for _, pattern := range []string{"", " ", "/", ".", "!", "../a", "[a", `a\`} {
		if _, err := ParseExcludes([]string{pattern}); wire.CodeOf(err) != wire.CodeInvalidRequest {
			t.Errorf("%q gives %v, want invalid_request", pattern, err)
		}
	}
}

func FuzzExcludes(f *testing.F) {
	f.Add("**/[!a]*/", "b/c")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		excludes, err := ParseExcludes([]string{pattern})
		if err == nil && excludes.Match(name, false) && !excludes.Match(name, true) {
			t.Errorf("%q matches the file %q, and not such a folder", pattern, name)
		}
	})
}

func indexOf(t testing.TB, dir *os.Root) (index Index) {
	t.Helper()
	must(t, errOf(Pack(io.Discard, dir, PackOptions{Visit: func(e Entry, _ bool) { index = append(index, e) }})))
	return index
}

func FuzzReadIndex(f *testing.F) {
	f.Add(indexOf(f, tree(f, "d/ 755", "d/caf\xe9 644 x", "l -> d")).Encode())
	f.Add(Index{{Name: "../a"}}.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		index, err := ReadIndex(bytes.NewReader(data))
		if err == nil && (!bytes.HasPrefix(data, index.Encode()) || index.Names()["../a"]) {
			t.Errorf("%q is read as %v", data, index)
		}
	})
}

func TestCompare_GoesByContentAndFollowsNoSymlink(t *testing.T) {
	t.Parallel()
	index := indexOf(t, tree(t, "a/ 755", "a/f 644 1", "b/ 755", "b/f 644 1", "b/g 644 1", "c/ 755", "c/f 644 1", "l -> a", "m -> a"))
	other := tree(t, "a/ 755", "a/f 644 1", "b/ 755", "b/f 644 2", "b/g 644 1", "c -> a", "l -> a", "m -> b")
	held := index.Held(index.Answer(index.Compare(other, func(Entry, fs.FileInfo) bool { return true })))
	if got, want := slices.Sorted(maps.Keys(held)), []string{"a", "a/f", "b/g", "l"}; !slices.Equal(got, want) {
		t.Errorf("held are %q, want %q", got, want)
	}
}

func TestStamp_SeesAnEditThatKeepsSizeAndTime(t *testing.T) {
	t.Parallel()
	dir := tree(t, "ballast 644 "+strings.Repeat("b", wire.MaxInlineBytes), "f 644 0")
	seen := map[wire.Digest]bool{}
	for _, text := range []string{"1", "2", "3"} {
		must(t, dir.WriteFile("f", []byte(text), 0o644))
		must(t, dir.Chtimes("f", modified, modified))
		stamp, err := Stamp(dir, nil)
		must(t, err)
		if again, _ := Stamp(dir, nil); seen[stamp] || again != stamp {
			t.Fatalf("after writing %s the stamp is %v and then %v, want a new one twice", text, stamp, again)
		}
		seen[stamp] = true
	}
}

func TestMerge_PutsTheSurplusBackIfItFails(t *testing.T) {
	t.Parallel()
	root := tree(t, "stage/ 755", "stage/new 644 1", "to/ 755", "to/d/ 555", "to/d/e/ 555", "to/d/e/f 644 1", "to/g 644 2")
	before := describe(t, root, "to")
	if err := Merge(root, "stage", "to", "d/e", "g", "../stage"); wire.CodeOf(err) != wire.CodeInvalidRequest || !slices.Equal(describe(t, root, "to"), before) {
		t.Fatalf("the merge gives %v and leaves %q, want a refusal and %q", err, describe(t, root, "to"), before)
	}
	must(t, Merge(root, "stage", "to", "d/e", "g"))
	if got, want := describe(t, root, "."), []string{"to/ 755", "to/d/ 555", "to/new 644 1"}; !slices.Equal(got, want) {
		t.Errorf("the merge leaves %q, want %q", got, want)
	}
}
