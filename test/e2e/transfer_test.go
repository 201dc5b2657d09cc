package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestHost_GetKeepsLocalWork(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")

	for name, c := range map[string]struct{ job, local, named string }{
		"ACommit":       {"", "echo mine > a.txt; git commit -qam mine", `".git/refs/heads/main", "a.txt"`},
		"AFileForALink": {"ln -s a.txt b", "echo mine > b", `"b"`},
		"ALinkForAFile": {"echo theirs > b", "ln -s a.txt b", `"b"`},
		"ALinkForATree": {"mkdir b; touch b/f", "ln -s a.txt b", `"b"`},
	} {
		subtest(t, f, name, func(t *testing.T, sh shell) {
			const snapshot = "find . ! -type d -printf '%p %y %s %T@\n' | sort"
			p := newCheckout(sh, "")
			p.there("touch new\n" + c.job)
			before := p.here("sleep 0.02\n" + c.local + "\n" + snapshot)
			sh.submit("get", "proj", p.dir).WantStatus(125).WantInStderr(c.named, "--force")
			wantEqual(t, "the local files", p.here(snapshot), before)
			sh.submit("get", "--force", "proj", p.dir).WantStatus(0)
			p.here("test -f new; grep one a.txt")
		})
	}
	subtest(t, f, "AnEditThatIsOlderThanTheSandboxes", func(t *testing.T, sh shell) {
		p := newCheckout(sh, "")
		p.here("echo mine > a.txt")
		p.there("sleep 0.02; echo theirs > a.txt")
		line := fmt.Sprintf(`{"op":"get","path":"proj","local":%q`, p.dir)
		sh.feed(line+"}", "batch").WantInStdout(`"status":"failed"`, "a.txt")
		wantEqual(t, "the file", readFile(t, p.dir, "a.txt"), "mine\n")
		sh.feed(line+`,"force":true}`, "batch").WantStatus(0)
		wantEqual(t, "the file", readFile(t, p.dir, "a.txt"), "theirs\n")
	})
	subtest(t, f, "AnEditThatWasPutIsNoObstacle", func(t *testing.T, sh shell) {
		p := newCheckout(sh, "")
		p.here("echo mine > a.txt")
		sh.submit("put", p.dir+"/a.txt", "proj/").WantStatus(0)
		for range 2 {
			p.there("echo theirs >> a.txt")
			sh.submit("get", "proj", p.dir).WantStatus(0)
		}
		wantEqual(t, "the file", readFile(t, p.dir, "a.txt"), "mine\ntheirs\ntheirs\n")
	})
	subtest(t, f, "ANewerFileWithTheSameBytesIsNoObstacle", func(_ *testing.T, sh shell) {
		p := newCheckout(sh, "")
		p.there("touch new")
		p.here("touch a.txt")
		sh.submit("get", "proj", p.dir).WantStatus(0)
		p.here("test -f new")
	})
}

func TestHost_GetWidensNothing(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")
	getUnder := func(sh shell, umask, remote, local string) {
		submit := f.Command("submit", "get", sh.flags[0], sh.flags[1], remote, local)
		cmd := exec.Command("sh", append([]string{"-c", "umask " + umask + `; exec "$@"`, "sh", submit.Path}, submit.Args[1:]...)...)
		cmd.Env, cmd.Dir, cmd.SysProcAttr = submit.Env, submit.Dir, submit.SysProcAttr
		providertest.Start(sh.t, cmd).Wait().WantStatus(0)
	}

	subtest(t, f, "Modes", func(t *testing.T, sh shell) {
		p := newCheckout(sh, "chmod 600 a.txt; cp -p a.txt single")
		p.there("mkdir d; touch d/f; hook d/run; chmod 777 d d/run; chmod 666 a.txt d/f")
		getUnder(sh, "077", "proj/d", p.dir+"/private")
		getUnder(sh, "077", "proj/a.txt", p.dir+"/one")
		getUnder(sh, "022", "proj", p.dir)
		getUnder(sh, "022", "proj/a.txt", p.dir+"/single")
		wantEqual(t, "the modes", p.here("echo $(stat -c %a private private/f private/run one a.txt single d d/f d/run)"), "700 600 700 600 600 600 755 644 755\n")
	})
	subtest(t, f, "Links", func(t *testing.T, sh shell) {
		dir := t.TempDir()
		check(t, os.Symlink(t.TempDir(), filepath.Join(dir, "out")))
		writeFile(t, dir, "only-here", "text")
		sh.run("mkdir -p d/sub; cd d; ln -s out/secret through; ln -s through chain; ln -s ../only-here sub/fine; ln -s later/.. unsure").WantStatus(0)
		sh.submit("get", "d", dir).WantStatus(0).WantInStderr("left out 3 symlinks")
		left, err := filepath.Glob(dir + "/*")
		check(t, err)
		wantEqual(t, "the names", strings.ReplaceAll(fmt.Sprint(left), dir+"/", ""), "[only-here out sub]")
		wantEqual(t, "the link's file", readFile(t, dir, "sub/fine"), "text")
	})
}

func TestHost_EachPutIsNewerThanTheLastBuild(t *testing.T) {
	t.Parallel()
	sh, dir := newShell(t, startedFleet(t, "")), t.TempDir()
	var built string
	for i := 1; i <= 10; i++ {
		writeFile(t, dir, "in", fmt.Sprint(i, " "))
		sh.submit("put", dir, "p").WantStatus(0)
		built += sh.run(`cd p; if [ in -nt out ]; then cp in out; sleep 0.02; fi; cat out`).WantStatus(0).Stdout
	}
	wantEqual(t, "the builds", built, "1 2 3 4 5 6 7 8 9 10 ")
}

func TestHost_AFileInAResultIsWholeOrTooLarge(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")
	sh, box := newShell(t, f), f.Session(t, "default")
	const write = "head -c 1000000 /dev/zero > large; head -c 262144 large > fits"

	box.Want(write, "")
	wantEqual(t, "the bytes that fit", len(box.OK(client.ReadFile("fits"))), wire.MaxOutputBytes)
	r := box.Do(client.ReadFile("large"), client.Options{})
	wantEqual(t, "the code and the bytes", []any{wire.CodeOf(r.Err()), len(r.Stdout)}, []any{wire.CodeTooLarge, 0})

	sh.run(write).WantStatus(0)
	sh.feed(`{"op":"get","path":"large"}`, "batch").WantInStdout("too_large", `"stdout":""`)
	printed := parse[printedResult](t, sh.submit("get", "--json", "large", "-").WantStatus(125).Stdout)
	wantEqual(t, "the code", printed.Error.Code, wire.CodeTooLarge)
	sh.submit("result", "--json", printed.Task).WantStatus(125).WantInStdout("too_large")
}
