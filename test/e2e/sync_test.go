package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandyard-project/sandyard/internal/testing/testproperty"
	"github.com/sandyard-project/sandyard/internal/testing/testtree"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var syncCases = flag.Int("sync-cases", 3, "how many random trees are kept in step")

// ballast makes a folder too large to be sent whole.
const ballast = "yes | head -c 300000 > ballast; "

// here runs a script in a local folder.
func here(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script)
	cmd.Dir = dir
	out, err := cmd.Output()
	check(t, err)
	return string(out)
}

// newTree returns a local folder that a script has filled, and that has been put as p.
func newTree(t *testing.T, sh shell, script string) string {
	t.Helper()
	dir := t.TempDir()
	here(t, dir, ballast+script)
	sh.submit("put", dir, "p").Want(0, "")
	return dir
}

func TestSync(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")
	const names = "find . -mindepth 1 -printf '%P\\n' | LC_ALL=C sort | xargs"

	subtest(t, f, "OnlyWhatDiffersIsSentThoughSizeAndTimeAreTheSame", func(t *testing.T, sh shell) {
		const inode = "stat -c %i ballast"
		write := func(text string) string { return "echo " + text + " > f; touch -d @1700000000 f" }
		dir := newTree(t, sh, write("1"))
		ours, theirs := here(t, dir, inode), sh.run("cd p; "+inode).Stdout

		here(t, dir, write("2"))
		sh.submit("put", dir, "p").Want(0, "")
		sh.run("cd p; cat f; "+write("3")).Want(0, "2\n")
		sh.submit("put", "--json", dir, "p").WantStatus(0).WantInStdout(`"stdout":""`)
		sh.run("cd p; cat f; chmod 700 f").Want(0, "2\n")
		sh.submit("put", dir, "p").Want(0, "")
		sh.run("cd p; test ! -x f && "+inode+"; "+write("4")).Want(0, theirs)
		sh.submit("get", "p", dir).Want(0, "")
		wantEqual(t, "the file and the other's inode", here(t, dir, "cat f; "+inode), "4\n"+ours)
	})
	subtest(t, f, "APutDeletesNothingExcludedOrBehindASymlink", func(t *testing.T, sh shell) {
		dir := newTree(t, sh, "mkdir d; touch d/f")
		sh.run("mkdir -p out p/old/deep p/gone/deep; touch out/f out/g p/old/deep/a.log p/old/f; rm -r p/d; ln -s ../out p/d; ln -s ../out p/link").WantStatus(0)
		writeFile(t, dir, "ours.log", "")
		sh.submit("put", "--delete", "--exclude", "*.log", dir, "p").Want(0, "")
		sh.run(names).Want(0, "out out/f out/g p p/ballast p/d p/d/f p/old p/old/deep p/old/deep/a.log\n")
		sh.submit("put", "--delete", dir, ".").Want(0, "")
		sh.run(names).Want(0, "ballast d d/f ours.log\n")
		wantContains(t, sh.wantRefusal(wire.CodeInvalidRequest, "put", "--delete", dir, "/home"), "cannot delete")
	})
	subtest(t, f, "AGetDeletesNoLocalChange", func(t *testing.T, sh shell) {
		dir := newTree(t, sh, "mkdir d; touch d/f edited a.log")
		sh.run("cd p; rm -r d edited a.log; touch theirs.log").WantStatus(0)
		here(t, dir, "echo work > edited; touch ours")
		sh.submit("get", "--exclude", "*.log", "p", dir).Want(0, "") // which does not make them the sandbox's
		sh.run("touch p/new").WantStatus(0)
		sh.submit("get", "--delete", "--exclude", "*.log", "p", dir).WantStatus(125).WantInStderr(`"edited", "ours"`)
		wantEqual(t, "the files", here(t, dir, names), "a.log ballast d d/f edited ours\n")
		sh.submit("get", "--delete", "--exclude", "*.log", "--exclude", "edited", "--exclude", "ours", "p", dir).Want(0, "")
		wantEqual(t, "the files", here(t, dir, names), "a.log ballast edited new ours\n")
		sh.submit("get", "--delete", "--force", "--exclude", "*.log", "p", dir).Want(0, "")
		wantEqual(t, "the files", here(t, dir, names), "a.log ballast new\n")
	})
	subtest(t, f, "ACopyThatExcludesALocalChangeDoesNotHideIt", func(t *testing.T, sh shell) {
		dir := newTree(t, sh, "touch f g")
		here(t, dir, "echo ours | tee f g")
		sh.submit("put", "--exclude", "f", dir, "p").Want(0, "")
		sh.run("cd p; echo theirs | tee f g; touch -d tomorrow f g").WantStatus(0)
		sh.submit("get", "p", dir).WantStatus(125).WantInStderr(`files: "f";`)
	})
	subtest(t, f, "AGetKeepsGitsFilesAndTheFoldersThatLinksPass", func(t *testing.T, sh shell) {
		dir := newTree(t, sh, "mkdir -p .git/hooks .git/refs sub/.git way; touch .git/HEAD .git/config .git/hooks/pre-push .git/refs/old sub/.git/HEAD; ln -s way/../ballast link")
		sh.run("cd p; rm -r .git/HEAD .git/config .git/hooks/* .git/refs/old sub way; touch .git/hooks/pre-commit").WantStatus(0)
		sh.submit("get", "--delete", "p", dir).WantStatus(0).WantInStderr("git_skipped", "pre-push", "pre-commit")
		wantEqual(t, "the files", here(t, dir, names), ".git .git/HEAD .git/config .git/hooks .git/hooks/pre-push .git/refs ballast link sub sub/.git sub/.git/HEAD way\n")
		sh.submit("get", "--delete", "--force", "p", dir).WantStatus(0)
		wantEqual(t, "the files", here(t, dir, names), ".git .git/hooks .git/refs ballast link way\n")
	})
	subtest(t, f, "ARetryIsTheSameRequest", func(t *testing.T, sh shell) {
		dir := newTree(t, sh, "touch f")
		for _, args := range [][]string{{"put", "--id", "up", "--json", "--delete", dir, "q"}, {"get", "--id", "down", "--json", "--delete", "q", dir}} {
			sh.submit(args[0], args[1:]...).WantStatus(0)
			sh.submit(args[0], args[1:]...).WantStatus(0).WantInStdout(`"repeated":true`)
		}
		sh.wantRefusal(wire.CodeIDConflict, "put", "--id", "up", dir, "q")
		check(t, os.Remove(filepath.Join(dir, "f")))
		sh.submit("get", "--id", "down", "--delete", "q", dir).WantStatus(125).WantInStderr("under a new id")
	})
	subtest(t, f, "BatchLinesKeepTheirOrder", func(t *testing.T, sh shell) {
		dir, small := newTree(t, sh, "echo 1 > f"), t.TempDir()
		writeFile(t, small, "only", "")
		lines := fmt.Sprintf(`{"op":"run","command":"echo 2 > p/f; touch p/extra p/a.log"}
			{"op":"put","path":"p","local":%[1]q,"delete":true,"exclude":["*.log"]}
			{"op":"edit","path":"p/f","old_text":"1","new_text":"3"}
			{"op":"get","path":"p","local":%[1]q,"delete":true}
			{"op":"put","path":"p","local":%[2]q,"delete":true,"detach":true}
			{"op":"run","command":"echo left: $(ls p)"}`, dir, small)
		sh.feed(lines, "batch").WantStatus(0).WantInStdout("replaced 1 match, at line 1", `left: only\n`)
		wantEqual(t, "the files", here(t, dir, "cat f; "+names), "3\na.log ballast f\n")
	})
	subtest(t, f, "AnEditSaysWhyItIsRefused", func(_ *testing.T, sh shell) {
		sh.run(`printf 'one = 1\r\ntwo = 1\r\n' > ~/f; truncate -s 8388609 large`).WantStatus(0)
		sh.feed(`{"op":"edit","path":"~/f","old_text":"= 1","new_text":""}
			{"op":"edit","path":"~/f","old_text":"two = 2","new_text":""}
			{"op":"edit","path":"large","old_text":"a","new_text":""}
			{"op":"edit","path":"absent","old_text":"a","new_text":""}
			{"op":"edit","path":"~/f","old_text":"1\n","new_text":"2\n\n","replace_all":true}`, "batch").
			WantStatus(125).WantInStdout("at lines 1, 2; add", "nearest is at line 2", "too_large", "not_found", "replaced 2 matches")
		sh.run("cat ~/f").Want(0, "one = 2\r\n\r\ntwo = 2\r\n\r\n")
	})
	subtest(t, f, "RefusesBadUsage", func(t *testing.T, sh shell) {
		sh.wantRefusal(wire.CodeInvalidRequest, "put", "--exclude", "[a", t.TempDir(), "p")
		sh.wantRefusal(wire.CodeInvalidRequest, "get", "--delete", "p", "-")
	})
}

// drawRounds leaves out what a merge is meant to keep from a plain copy: a folder's mode, and what a link that is left out would replace.
func drawRounds(t *rapid.T) (rounds []testtree.Edits) {
	for _, n := range []int{20, 6, 6} {
		rounds = append(rounds, slices.DeleteFunc(testtree.Draw(t, n), func(e testtree.Edit) bool {
			return e.Verb == "chmod" || e.Verb == "symlink" && strings.Contains(e.Text, "/")
		}))
	}
	return rounds
}

func TestSync_LeavesWhatAPlainCopyWould(t *testing.T) {
	t.Parallel()
	f, describe := startedFleet(t, ""), testtree.DescribeScript(true)
	for i, rounds := range testproperty.Cases(t, *syncCases, drawRounds) {
		subtest(t, f, fmt.Sprint(i), func(t *testing.T, sh shell) {
			up, down := newTree(t, sh, ""), t.TempDir()
			sh.run("mkdir q; cd q; " + ballast).WantStatus(0)
			// keepInStep has the one refusal that a plain copy lacks cured as its message says.
			keepInStep := func(remove func(), subcommand string, args ...string) {
				got := sh.submit(subcommand, args...)
				if strings.Contains(got.Stderr, "cannot replace it") {
					remove()
					got = sh.submit(subcommand, args...)
				}
				got.WantStatus(0)
			}
			for n, edits := range rounds {
				edits.Apply(up)
				sh.run("cd q; " + edits.Script() + "cd ../p; " + rounds[(n+1)%len(rounds)].Script()).WantStatus(0)

				keepInStep(func() { sh.submit("rm", "p") }, "put", "--delete", up, "p")
				sh.submit("put", up, fmt.Sprint(n)).WantStatus(0)
				testtree.RequireSame(t, sh.run("cd p; "+describe).Stdout, sh.run(fmt.Sprintf("cd %d; %s", n, describe)).Stdout)

				plain := t.TempDir()
				keepInStep(func() { check(t, os.RemoveAll(down)) }, "get", "--delete", "--force", "q", down)
				sh.submit("get", "q", plain).WantStatus(0)
				testtree.RequireSame(t, testtree.Describe(t, down), testtree.Describe(t, plain))
			}
		})
	}
}
