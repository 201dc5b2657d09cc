package e2e

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Each folder here was written by one release, and is never written again. Its keys guard nothing.
const releases = "testdata/released"

var keep = flag.String("keep", "", "write this build's state as that of a new release, in "+releases)

// The retention lets the streams outlive the test.
const releasedConfig = `
results: {retention: 876000h}
audit: {record: command, retention: 876000h}
extensions: {enabled: true}
`

// emptyModule is WebAssembly whose _start returns at once.
const emptyModule = "\x00asm\x01\x00\x00\x00" + "\x01\x04\x01\x60\x00\x00" + "\x03\x02\x01\x00" + "\x05\x03\x01\x00\x01" +
	"\x07\x13\x02\x06_start\x00\x00\x06memory\x02\x00" + "\x0a\x04\x01\x02\x00\x0b"

const countedOnce = "echo ran >> tally; echo out; echo err >&2; exit 3"

func yardctl(t *testing.T, f *providertest.Fleet, args ...string) providertest.Outcome {
	t.Helper()
	return providertest.Start(t, f.Command("yardctl", args...)).Wait().WantStatus(0)
}

// writeState uses a local fleet, and keeps its state directory and the results that it printed.
func writeState(t *testing.T, dir string) {
	f := startedFleet(t, releasedConfig)
	sh := shell{t, f, []string{"--session", "kept"}}
	sh.run("mkdir -p a/b ~/.local; echo deep > a/b/file; ln -s a/b/file link; echo home > ~/.local/note").WantStatus(0)
	sh.with("--user", "ann").run("echo hers > file").WantStatus(0)
	results := []string{
		sh.with("--json", "--id", "once").run(countedOnce).WantStatus(3).Stdout,
		sh.with("--json", "--timeout", "1").run("echo so far; sleep 100").WantStatus(124).Stdout,
		sh.with("--json").submit("code", "--context", "main", "6 * 7").WantStatus(0).Stdout,
	}

	sh.feed(emptyModule, "put", "-", "empty.wasm").WantStatus(0)
	sh.submit("promote", "empty.wasm", "--name", "empty", "--request", "invoke:granted", "--request", "invoke:asked").WantStatus(0)
	for _, asks := range []string{"install", "invoke:granted"} {
		for _, q := range parse[[]question](t, yardctl(t, f, "approvals", "--json").Stdout) {
			if q.Asks == asks {
				yardctl(t, f, "approve", q.ID)
			}
		}
	}
	for _, agent := range []string{"valid", "revoked"} {
		yardctl(t, f, "keys", "add", "--tenant", "local", "--agent", agent, "--out", filepath.Join(f.Home, agent+".creds"))
	}
	yardctl(t, f, "keys", "revoke", "--tenant", "local", "--agent", "revoked")
	providertest.Eventually(t, "the audit", func() bool { return strings.Contains(yardctl(t, f, "audit", "--json").Stdout, "sleep 100") })
	f.Worker(t, "stop").WantStatus(0)

	check(t, os.Mkdir(dir, 0o755))
	writeFile(t, dir, "results.jsonl", strings.Join(results, ""))
	providertest.Start(t, exec.Command("tar", "-C", f.Home, "--exclude=worker.log", "--owner=0", "--group=0", "--numeric-owner",
		"-czf", filepath.Join(dir, "state.tar.gz"), ".")).Wait().WantStatus(0)
}

func TestAReleasesStateDirectory_OpensWhole(t *testing.T) {
	t.Parallel()
	if *keep != "" {
		writeState(t, filepath.Join(releases, *keep))
	}
	dirs, _ := filepath.Glob(filepath.Join(releases, "*"))
	if len(dirs) == 0 {
		t.Fatal("there is no release in " + releases)
	}
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) { openState(t, dir) })
	}
}

func openState(t *testing.T, dir string) {
	f := newFleet(t, releasedConfig)
	check(t, os.Mkdir(f.Home, 0o700))
	providertest.Start(t, exec.Command("tar", "-C", f.Home, "-xpzf", filepath.Join(dir, "state.tar.gz"))).Wait().WantStatus(0)
	sh := shell{t, f, []string{"--session", "kept"}}

	for line := range strings.Lines(readFile(t, dir, "results.jsonl")) {
		then := parse[map[string]any](t, line)
		now := parse[map[string]any](t, f.Submit(t, "result", "--json", then["task"].(string)).Stdout)
		for key, want := range then {
			wantEqual(t, "a stored result's "+key, now[key], want)
		}
	}
	f.Submit(t, "sessions").WantStatus(0).WantInStdout("kept")
	sh.with("--id", "once").run(countedOnce).Want(3, "out\n")
	sh.with("--id", "once").wantRefusal(wire.CodeIDConflict, "run", "true")
	sh.run("cat tally link ~/.local/note; touch new").Want(0, "ran\ndeep\nhome\n")
	sh.with("--user", "ann").run("cat *").Want(0, "hers\n")

	sh.submit("invoke", "empty").WantStatus(0)
	f.Submit(t, "extensions", "--json").WantInStdout(`"granted":["invoke:granted"]`)
	yardctl(t, f, "approvals").WantInStdout("invoke:asked")
	yardctl(t, f, "audit", "--json").WantInStdout("sleep 100")

	// The fleet keeps its port only if that is free.
	urls := regexp.MustCompile(`nats://[0-9.:]+`)
	address := urls.FindString(readFile(t, f.Home, "fleet", "agent.creds"))
	runWith := func(name string) providertest.Outcome {
		path := filepath.Join(f.Home, name+".creds")
		check(t, os.WriteFile(path, []byte(urls.ReplaceAllString(readFile(t, path), address)), 0o600))
		return runAs(t, path, "submit", "run", "--", "echo signed")
	}
	runWith("valid").Want(0, "signed\n")
	runWith("revoked").WantStatus(125).WantInStderr(string(wire.CodeUnauthenticated))
}
