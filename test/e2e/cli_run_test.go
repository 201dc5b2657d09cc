package e2e

import (
	"maps"
	"slices"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestRun_ExitsWithTheSameStatusWithAndWithoutJSON(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "profiles: {default: {}, hasty: {policy: {timeout: 1}}}")
	for name, c := range map[string]struct {
		args   []string
		exit   int
		status wire.Status
	}{
		"Success":               {[]string{"true"}, 0, wire.StatusCompleted},
		"TheProgramsOwn":        {[]string{"exit 42"}, 42, wire.StatusCompleted},
		"ASignal":               {[]string{"kill -TERM $$"}, 143, wire.StatusCompleted},
		"AMissingProgram":       {[]string{"nope", "x"}, 127, wire.StatusCompleted},
		"ALowerTimeout":         {[]string{"--timeout", "0.5", "sleep 300"}, 124, wire.StatusTimedOut},
		"TimeoutCannotBeRaised": {[]string{"--profile", "hasty", "--timeout", "1h", "sleep 300"}, 124, wire.StatusTimedOut},
		"Refused":               {[]string{"--cwd", "nope", "true"}, 125, wire.StatusRefused},
		"Pending":               {[]string{"--detach", "--retry-safe", "false"}, 0, wire.StatusPending},
	} {
		subtest(t, f, name, func(t *testing.T, sh shell) {
			sh.submit("run", c.args...).WantStatus(c.exit)
			r := parse[printedResult](t, sh.with("--json").submit("run", c.args...).WantStatus(c.exit).Stdout)
			wantEqual(t, "status", r.Status, c.status)
		})
	}
}

func TestRun(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "profiles: {default: {env: {FROM: profile, KEPT: profile}}}")

	subtest(t, f, "PassesEachStreamThroughAndAddsNothing", func(t *testing.T, sh shell) {
		wantEqual(t, "stderr", sh.run(`printf 'o\377'; printf 'e\0' >&2`).Want(0, "o\xff").Stderr, "e\x00")
	})
	subtest(t, f, "SeveralArgumentsMeetNoShell", func(_ *testing.T, sh shell) {
		sh.submit("run", "--", "printf", "[%s]", "$HOME", "a b", "", "--json", "--", "x,y", "-h").Want(0, "[$HOME][a b][][--json][--][x,y][-h]")
	})
	subtest(t, f, "TakesVariablesAndADirectoryForOneCommand", func(_ *testing.T, sh shell) {
		sh.run("mkdir sub; cd sub; export A=leaked").WantStatus(0)
		sh.with("--env", "A=1,2=3", "--env", "FROM=flag", "--cwd", "sub").run("echo $A $FROM $KEPT $PWD").Want(0, "1,2=3 flag profile /workspace/sub\n")
		sh.run("echo $A $FROM $PWD").Want(0, "profile /workspace\n")
	})
	subtest(t, f, "SendsStdinOnlyWhenAsked", func(_ *testing.T, sh shell) {
		sh.feed("input", "run", "cat").Want(0, "")
		sh.feed("input", "run", "--stdin", "cat").Want(0, "input")
	})
	subtest(t, f, "PrintsEveryFieldOfAResult", func(t *testing.T, sh shell) {
		text := sh.with("--json", "--id", "a").run("echo '<hi>'; echo oh >&2").WantStatus(0).Stdout
		wantEqual(t, "the keys", slices.Sorted(maps.Keys(parse[map[string]any](t, text))), []string{
			"duration_ms", "exit_code", "id", "notices", "session", "status", "stderr", "stderr_dropped", "stdout", "stdout_dropped", "task", "worker",
		})
		wantContains(t, text, `"id":"a"`, `"session":"`+t.Name(), `"exit_code":0`, `"stdout":"<hi>\n"`, `"stderr":"oh\n"`, `"notices":[]`)
	})
	subtest(t, f, "GivesBytesThatAreNotTextInBase64", func(t *testing.T, sh shell) {
		r := parse[printedResult](t, sh.with("--json").run(`printf 'x\377\000y'`).Stdout)
		wantEqual(t, "stdout_base64", string(r.StdoutBase64), "x\xff\x00y")
	})
	subtest(t, f, "CountsWhatJSONDrops", func(t *testing.T, sh shell) {
		r := parse[printedResult](t, sh.with("--json").run("yes | head -c 1000000").Stdout)
		wantEqual(t, "kept and dropped", []int{len(r.Stdout), r.StdoutDropped}, []int{256 << 10, 1000000 - 256<<10})
	})
	for name, signal := range map[string]syscall.Signal{"CtrlC": syscall.SIGINT, "SIGTERM": syscall.SIGTERM} {
		subtest(t, f, name+"CancelsTheJob", func(_ *testing.T, sh shell) {
			p := sh.start(nil, nil, "run", "echo $$ > pid; echo started; sleep 300")
			p.Await("started")
			p.Signal(signal)
			p.Wait().Want(130, "started\n").WantInStderr("cancelled")
			sh.run("! kill -0 $(cat pid)").WantStatus(0)
		})
	}
	subtest(t, f, "RefusesBadUsage", func(t *testing.T, sh shell) {
		for _, args := range [][]string{
			{},
			{""},
			{"--nope", "true"},
			{"--env", "A", "true"},
			{"--env", "=x", "true"},
			{"--session=", "true"},
			{"--user", "", "true"},
			{"--timeout", "0", "true"},
			{"--timeout", "soon", "true"},
			{"--start-within", "100h", "true"},
			{"--group", "g", "true"},
		} {
			sh.wantRefusal(wire.CodeInvalidRequest, "run", args...)
		}
		sh.wantRefusal(wire.CodeInvalidRequest, "nope")
		wantContains(t, sh.wantRefusal(wire.CodeNotFound, "run", "--profile", "nope", "true"), "nope", "default")
	})
}

func TestCode(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")

	subtest(t, f, "ComesFromAnArgumentAFileOrStdin", func(t *testing.T, sh shell) {
		sh.submit("code", "print(1)").Want(0, "1\n")
		sh.submit("code", "-f", writeFile(t, t.TempDir(), "two.py", "\ufeffprint(2)\r\n")).Want(0, "2\n")
		sh.feed("print(3)", "code", "-").Want(0, "3\n")
	})
	subtest(t, f, "KeepsStdinForTheProgram", func(_ *testing.T, sh shell) {
		sh.feed("in", "code", "--stdin", "print(input())").Want(0, "in\n")
	})
	subtest(t, f, "ExitsAsTheProgramDoes", func(_ *testing.T, sh shell) {
		sh.submit("code", "1/0").Want(1, "").WantInStderr("ZeroDivisionError")
	})
	subtest(t, f, "RunsBash", func(t *testing.T, sh shell) {
		f.Session(t, "default").Require("bash")
		sh.submit("code", "-l", "Bash", "echo {1..3}").Want(0, "1 2 3\n")
	})
	subtest(t, f, "RunsNodeByTheFilesEnding", func(t *testing.T, sh shell) {
		f.Session(t, "default").Require("node")
		sh.submit("code", "-f", writeFile(t, t.TempDir(), "a.js", "console.log(6 * 7)")).Want(0, "42\n")
	})
	subtest(t, f, "RefusesBadUsage", func(t *testing.T, sh shell) {
		for _, args := range [][]string{{}, {"-f", "a.py", "print(1)"}, {"--stdin", "-"}, {"-f", t.TempDir()}, {"-f", t.TempDir() + "/absent"}} {
			sh.wantRefusal(wire.CodeInvalidRequest, "code", args...)
		}
	})
}

func TestHelpAndVersion_StartNoFleet(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "")
	f.Submit(t).WantStatus(0).WantInStdout("run", "batch", "profiles")
	f.Submit(t, "run", "--help").WantStatus(0).WantInStdout("--session", "--detach")
	f.Worker(t, "--help").WantStatus(0).WantInStdout("dev", "stop", "check")
	f.Submit(t, "--version").Want(0, f.Worker(t, "--version").Stdout)
	f.Worker(t, "nope").WantStatus(2).WantInStderr("nope")
	wantEqual(t, "the worker's pid", f.WorkerPID(), 0)
}
