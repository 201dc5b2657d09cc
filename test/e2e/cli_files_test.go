package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestFiles(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")

	subtest(t, f, "AFolderGoesUpAndComesDown", func(t *testing.T, sh shell) {
		up, down := t.TempDir(), filepath.Join(t.TempDir(), "new", "down")
		writeFile(t, up, "a b/ü.txt", "text")
		writeFile(t, up, "long", counted(200000))
		check(t, os.Mkdir(filepath.Join(up, "empty"), 0o755))
		check(t, os.Symlink("a b/ü.txt", filepath.Join(up, "link")))

		sh.submit("put", up, "tree").Want(0, "")
		sh.run("cd tree; cat link; test -d empty -a -L link").Want(0, "text")
		sh.submit("get", "tree", down).Want(0, "")
		wantEqual(t, "the link's file", readFile(t, down, "link"), "text")
		wantEqual(t, "the long file is exact", readFile(t, down, "long") == counted(200000), true)
	})
	subtest(t, f, "AFileKeepsItsNameInAFolder", func(t *testing.T, sh shell) {
		file, down := writeFile(t, t.TempDir(), "f", "text"), t.TempDir()
		sh.submit("put", file, ".").WantStatus(0)
		sh.submit("put", file, "sub/").WantStatus(0)
		sh.run("cat f sub/f").Want(0, "texttext")
		sh.submit("get", "/workspace/sub/f", down).WantStatus(0)
		wantEqual(t, "the file", readFile(t, down, "f"), "text")
	})
	subtest(t, f, "ADashMeansStdinOrStdout", func(_ *testing.T, sh shell) {
		sh.feed(counted(200000), "put", "-", "f").WantStatus(0)
		sh.submit("get", "f", "-").Want(0, counted(200000))
	})
	subtest(t, f, "AreMadeListedMovedAndRemoved", func(t *testing.T, sh shell) {
		sh.submit("ls").Want(0, "")
		sh.submit("mkdir", "a/b", "c").Want(0, "")
		sh.run("printf 12345 > a/f; chmod 640 a/f; ln -s f a/link").WantStatus(0)
		sh.submit("ls", "a").Want(0, "b\nf\nlink\n")
		sh.submit("ls", "-l", "a").WantStatus(0).WantInStdout("folder", "0640", "link -> f")
		sh.submit("stat", "a/f", "c").WantStatus(0).WantInStdout("file", "folder")
		entry := parse[printedResult](t, sh.submit("stat", "--json", "a/f").Stdout).Entries[0]
		wantEqual(t, "the entry", []any{entry.Type, entry.Mode, entry.Size}, []any{"file", "0640", int64(5)})

		sh.submit("mv", "a/f", "g").Want(0, "")
		sh.submit("rm", "a", "c").Want(0, "")
		sh.submit("ls").Want(0, "g\n")
	})
	subtest(t, f, "AListingMayBeLongerThanAResult", func(t *testing.T, sh shell) {
		sh.run("seq 5000 | xargs touch").WantStatus(0)
		wantEqual(t, "the lines", strings.Count(sh.submit("ls").WantStatus(0).Stdout, "\n"), 5000)
		wantEqual(t, "the entries", len(parse[printedResult](t, sh.submit("ls", "--json").Stdout).Entries), 5000)
	})
	subtest(t, f, "ANameCannotDriveTheTerminal", func(_ *testing.T, sh shell) {
		sh.submit("run", "touch", "a\x1b[2J\nb").WantStatus(0)
		sh.submit("ls").Want(0, `a\x1b[2J\nb`+"\n")
	})
	subtest(t, f, "AMissingPathIsNamedAndStopsNoOther", func(t *testing.T, sh shell) {
		dir := t.TempDir()
		for _, args := range [][]string{{"get", "absent", dir + "/f"}, {"put", dir + "/absent", "f"}, {"ls", "absent"}, {"stat", "absent"}, {"mv", "absent", "f"}} {
			wantContains(t, sh.wantRefusal(wire.CodeNotFound, args[0], args[1:]...), "absent")
		}
		left, _ := os.ReadDir(dir)
		wantEqual(t, "the files left here", len(left), 0)
		sh.submit("mkdir", "../out", "in").WantStatus(125)
		sh.submit("ls").Want(0, "in\n")
	})
	subtest(t, f, "RefusesBadUsage", func(t *testing.T, sh shell) {
		for _, args := range [][]string{{"rm"}, {"rm", "."}, {"rm", "--id", "one", "a", "b"}, {"get", "--detach", "f", t.TempDir()}, {"put", "", "f"}} {
			sh.wantRefusal(wire.CodeInvalidRequest, args[0], args[1:]...)
		}
	})
}
