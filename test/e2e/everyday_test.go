package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestEverydayCommandsWorkAsOnAnyMachine(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")

	subtest(t, f, "GitCommitsUnderAnIdentityThatSettingsOverride", func(_ *testing.T, sh shell) {
		const commit = "git commit -q --allow-empty -m m && git log -1 --format='%an %ae'"
		sh.run("git init -q && "+commit).Want(0, "agent agent@sandbox.invalid\n")
		sh.run("git config --global user.name Mine && git config user.email mine@example.test && "+commit).Want(0, "Mine mine@example.test\n")
	})

	subtest(t, f, "ATimeoutLetsTrapsRunAndThenKills", func(t *testing.T, sh shell) {
		// On a busy machine the job may need longer to start, or miss the moment that its trap is given.
		timeOut := func(command, want string) {
			var r printedResult
			for _, timeout := range []string{"1s", "4s", "16s"} {
				r = parse[printedResult](t, sh.with("--json", "--timeout", timeout).run(command).Stdout)
				if r.Stdout == want {
					break
				}
			}
			wantEqual(t, "the status", r.Status, wire.StatusTimedOut)
			wantEqual(t, "the exit code", r.ExitCode, 137)
			wantEqual(t, "stdout", r.Stdout, want)
		}
		timeOut(`trap 'echo cleaned; exit 0' EXIT; echo go; sleep 600 & wait`, "go\ncleaned\n")
		timeOut(`setsid bash -c 'trap "echo cleaned" EXIT; echo go; sleep 600 & wait' & wait`, "go\ncleaned\n")
		timeOut(`trap '' TERM; echo go; flock held sleep 600`, "go\n")
		sh.run("flock -n held echo free").Want(0, "free\n")
	})

	subtest(t, f, "PgrepAndPkillDoNotFindTheirOwnShell", func(_ *testing.T, sh shell) {
		sh.run("pgrep -f absent.py || echo none").Want(0, "none\n")
		sh.run("sleep 617 >/dev/null 2>&1 &").WantStatus(0)
		sh.feed("input\n", "run", "--stdin", "--", "until pkill -f 'sleep 617'; do :; done; cat; exit 3").Want(3, "input\n")
	})
}

func TestJobsHaveStatedLimitsWhoeverStartedTheWorker(t *testing.T) {
	t.Parallel()
	cmd := newFleet(t, "").Command("submit", "run", "--", "ulimit -Sn; ulimit -Ss; ulimit -Sc; ulimit -St")
	cmd.Path, cmd.Args = "/bin/bash", append([]string{
		"bash", "-c",
		`ulimit -Sn 1024; ulimit -Hn 4096; ulimit -Ss 4096; ulimit -Sc hard; ulimit -St 9999; exec "$@"`, "bash", cmd.Path,
	}, cmd.Args[1:]...)
	providertest.Start(t, cmd).Wait().Want(0, "4096\n8192\n0\nunlimited\n")
}

func TestGitReadsASharedRepositoryOfAnotherOwner(t *testing.T) {
	t.Parallel()
	repository := t.TempDir()
	for _, args := range []string{"init -q", "-c user.name=n -c user.email=e@example.test commit -q --allow-empty -m first"} {
		check(t, exec.Command("git", append([]string{"-C", repository}, strings.Fields(args)...)...).Run())
	}
	sh := newShell(t, startedFleet(t, "profiles: {default: {policy: {fs_allow_read: ["+repository+"]}}}"))
	// A share is the job's own if the worker is rootless, so git is told to take it for another's.
	sh.run("GIT_TEST_ASSUME_DIFFERENT_OWNER=1 git -C "+repository+" log --format=%s").Want(0, "first\n")
}
