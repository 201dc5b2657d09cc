package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A checkout is a local repository with one commit, and a copy of it in a sandbox.
type checkout struct {
	shell
	dir string
	// mark is the file that the program in $RUN makes.
	mark string
}

const gitIdentity = "export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@example.com GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@example.com GIT_EDITOR=true\n"

// newCheckout runs setUp in the local repository before that is put.
func newCheckout(sh shell, setUp string) checkout {
	sh.t.Helper()
	p := checkout{sh, filepath.Join(sh.t.TempDir(), "proj"), filepath.Join(sh.t.TempDir(), "ran")}
	writeFile(sh.t, p.dir, "a.txt", "one\n")
	p.here("git init -q -b main; git add .; git commit -qm first\n" + setUp)
	sh.submit("put", p.dir, "proj").WantStatus(0)
	return p
}

// script stops at the first error. Its `hook FILE` writes a program that runs $RUN.
func (p checkout) script(commands string) string {
	return "set -e\n" + gitIdentity + "RUN='touch " + p.mark + "'\n" +
		`hook() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\n%s\n' "$RUN" > "$1"; chmod +x "$1"; }` + "\n" + commands
}

func (p checkout) here(commands string) string {
	p.t.Helper()
	cmd := exec.Command("sh", "-c", p.script(commands))
	cmd.Dir, cmd.Env = p.dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + filepath.Dir(p.dir), "GIT_CONFIG_NOSYSTEM=1"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		p.t.Fatalf("%s: %v\n%s", commands, err, out)
	}
	return string(out)
}

func (p checkout) there(commands string) {
	p.t.Helper()
	p.run(p.script("cd proj\n" + commands)).WantStatus(0)
}

func TestHost_GetBringsNothingThatGitWouldRun(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")
	const commit, monitor = "git commit --allow-empty -m x", `config core.fsmonitor "$RUN"`
	for name, c := range map[string]struct{ before, job, gets, use, named string }{
		"ASetting":         {job: "git " + monitor, use: "git status", named: "core.fsmonitor"},
		"AHook":            {job: "hook .git/hooks/pre-commit", use: commit, named: ".git/hooks/pre-commit"},
		"AnInclude":        {job: "git config -f more core.fsmonitor \"$RUN\"; git config include.path ../more", use: "git status", named: "include.path"},
		"WorktreeSettings": {job: "git config extensions.worktreeConfig true; git config --worktree core.fsmonitor \"$RUN\"", use: "git status", named: "config.worktree"},
		"OnTheHeadersLine": {job: `echo "[CORE] FsMonitor = $RUN" >> .git/config`, use: "git status", named: ".git/config"},
		"AGitFile":         {job: "git init -q --separate-git-dir store sub; echo 'gitdir: ../store' > sub/.git; git -C sub " + monitor, use: "git -C sub status", named: "store/config"},
		"AGitSymlink":      {job: "git init -q sub; mv sub/.git store; ln -s ../store sub/.git; hook store/hooks/pre-commit", use: "cd sub; " + commit, named: "store/hooks"},
		"ACommonFolder":    {job: "cp -r .git c; rm c/HEAD; hook c/hooks/pre-commit; echo ../c > .git/commondir", use: commit, named: "commondir"},
		"ABareRepository":  {job: "git init -q --bare b; hook b/hooks/pre-receive", use: "git push ./b main", named: "b/hooks/pre-receive"},
		"LinkedHooks":      {job: "git init -q sub; rm -rf sub/.git/hooks; hook h/pre-commit; ln -s ../../h sub/.git/hooks", use: "cd sub; " + commit, named: "sub/.git/hooks"},
		"ASubmodule": {
			job: "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add \"$PWD/../lib\" lib; git -C lib " + monitor,
			use: "git -C lib status", named: ".git/modules/lib/config",
		},
		"TheLocalHooksPath":   {before: "git config core.hooksPath tools/hooks", job: "hook tools/hooks/pre-commit", use: commit, named: "tools/hooks/pre-commit"},
		"ALinkOnTheHooksPath": {before: "git config core.hooksPath tools/hooks", job: "hook x/hooks/pre-commit; ln -s x tools", use: commit, named: "tools"},
		"ALocalHooksTarget":   {before: "mkdir -p .git/hooks; ln -s ../../check .git/hooks/pre-commit", job: "hook check", use: commit, named: "check"},
		"ALocalInclude":       {before: "git config include.path ../shared", job: "git config -f shared core.fsmonitor \"$RUN\"", use: "git status", named: "shared"},
		"ARebaseStep": {
			job: commit + "; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -i HEAD~; echo \"exec $RUN\" >> .git/rebase-merge/git-rebase-todo",
			use: "git rebase --continue || git rebase --abort", named: "git-rebase-todo",
		},
		"ARemoteHelper": {job: `git remote add o "ext::$RUN"; git config protocol.ext.allow always`, use: "git fetch o || true", named: "remote.o.url"},
		"AnUploadPack":  {job: `git remote add o .; git config remote.o.uploadpack "$RUN; git-upload-pack"`, use: "git fetch o", named: "remote.o.uploadpack"},
		"TheGitFolder":  {job: "git " + monitor, gets: ".git>.git", use: "git status", named: "core.fsmonitor"},
		"OneFile":       {job: "hook h", gets: "h>.git/hooks/pre-commit", use: commit, named: "pre-commit"},
		"OneFileThroughALink": {
			before: "rm -rf .git/hooks; mkdir ../shared; ln -s ../../shared .git/hooks", job: "hook h", gets: "h>.git/hooks/pre-commit", use: commit, named: "pre-commit",
		},
		"OtherCase": {job: "hook sub/.GIT/Hooks/pre-commit", use: "test ! -e sub/.GIT/Hooks/pre-commit", named: "sub/.GIT/Hooks"},
		"InTwoSteps": {
			job: "git init -q --bare b; hook h/hooks/pre-receive", gets: "h>b b>b", use: "git push ./b main || true", named: "HEAD",
		},
	} {
		subtest(t, f, name, func(t *testing.T, sh shell) {
			p := newCheckout(sh, c.before)
			p.there(c.job)
			if c.gets == "" {
				c.gets = ".>."
			}
			var notices string
			for get := range strings.FieldsSeq(c.gets) {
				remote, local, _ := strings.Cut(get, ">")
				notices += sh.submit("get", "proj/"+remote, filepath.Join(p.dir, local)).WantStatus(0).Stderr
			}
			p.here(c.use)
			if _, err := os.Stat(p.mark); err == nil {
				t.Errorf("%q ran the sandbox's program", c.use)
			}
			wantContains(t, notices, "git_skipped", c.named)
		})
	}

	subtest(t, f, "NoHardLinkLeadsToAFileOfGits", func(t *testing.T, sh shell) {
		p := newCheckout(sh, "")
		p.there("git init -q sub; ln sub/.git/config notes; ln sub/.git/HEAD head")
		sh.submit("get", "proj", p.dir).WantStatus(0)
		wantEqual(t, "the files with several names", p.here("find . -type f -links +1"), "")
	})
	subtest(t, f, "WorkArrivesAndOwnSettingsStay", func(t *testing.T, sh shell) {
		p := newCheckout(sh, "hook .git/hooks/post-merge; git config alias.hi '!echo hi'; echo '# mine' >> .git/config")
		own := readFile(t, p.dir, ".git/config")
		p.there("git checkout -qb topic; echo two > a.txt; git commit -qam second; git remote add origin git@example.com:a/b.git")
		fresh := filepath.Join(t.TempDir(), "fresh")
		sh.submit("get", "proj", fresh).WantStatus(0).WantInStderr("alias.hi", "post-merge")
		for range 2 { // git status rewrites the index, which is no change of the user's
			wantEqual(t, "the notices", sh.submit("get", "proj", p.dir).WantStatus(0).Stderr, "")
			for _, dir := range []string{p.dir, fresh} {
				got := p.here("cd " + dir + "; git status -sb; git log --format=%s; git remote get-url origin")
				wantEqual(t, "the repository", got, "## topic\nsecond\nfirst\ngit@example.com:a/b.git\n")
			}
		}
		wantContains(t, readFile(t, p.dir, ".git/config"), own)
		p.here("test -x .git/hooks/post-merge")
	})
	subtest(t, f, "OrdinaryFilesOfTheSameNamesArrive", func(_ *testing.T, sh shell) {
		p := newCheckout(sh, "")
		p.there("mkdir -p src/objects src/refs; hook src/hooks/use; echo x > src/config; git branch hooks; git branch config")
		sh.submit("get", "proj", p.dir).WantStatus(0)
		p.here("test -x src/hooks/use -a -s src/config; git rev-parse hooks config")
	})
}
