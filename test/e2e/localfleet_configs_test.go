package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

// An invoker runs the programs on a state directory, with variables of its own.
type invoker struct {
	t     *testing.T
	fleet *providertest.Fleet
	env   []string
}

// newInvoker names no configuration, and has none in the usual place. That place is the second result.
func newInvoker(t *testing.T) (invoker, string) {
	dir := t.TempDir()
	f := providertest.NewFleet(t, binDir, "", "XDG_CONFIG_HOME="+dir)
	return invoker{t: t, fleet: f}, filepath.Join(dir, "sandyard")
}

func (u invoker) with(pair string) invoker {
	u.env = append(slices.Clone(u.env), pair)
	return u
}

func (u invoker) naming(config string) invoker { return u.with("SANDYARD_CONFIG=" + config) }

func (u invoker) command(program string, args ...string) *exec.Cmd {
	cmd := u.fleet.Command(program, args...)
	cmd.Env = append(slices.DeleteFunc(cmd.Env, func(pair string) bool { return strings.HasPrefix(pair, "SANDYARD_CONFIG=") }), u.env...)
	return cmd
}

func (u invoker) start(program string, args ...string) *providertest.Process {
	return providertest.Start(u.t, u.command(program, args...))
}

func (u invoker) submit(args ...string) providertest.Outcome {
	u.t.Helper()
	return u.start("submit", args...).Wait()
}

func (u invoker) run(command string) providertest.Outcome {
	u.t.Helper()
	return u.submit("run", command)
}

// markedConfig is a configuration whose jobs find its mark in $MARK.
func markedConfig(mark string) string { return "profiles: {default: {env: {MARK: " + mark + "}}}\n" }

func TestLocalFleet_ServesASessionOnlyUnderItsOwnFile(t *testing.T) {
	t.Parallel()
	plain, usual := newInvoker(t)
	f, file := plain.fleet, writeFile(t, t.TempDir(), "offline.yaml", markedConfig("offline"))
	writeFile(t, usual, "config.yaml", "profiles: {default: {env: {MARK: usual}, idle_timeout: 1s, destroy_after: 1s}}")
	offline := plain.naming(file)
	m := connectModel(t, offline.command("submit", "mcp", "--session", "default"))
	m.run("touch kept")
	offline.submit("run", "--session", "idle", "touch kept").WantStatus(0)
	offline.submit("run", "--session", "busy", "--detach", "sleep 300").WantStatus(0)
	queued := strings.TrimSpace(offline.submit("run", "--session", "busy", "--detach", "echo $MARK").WantStatus(0).Stdout)

	plain.submit("sessions").WantStatus(0).WantInStderr("made under " + file + " are kept apart")
	wantEqual(t, "the server's mark", m.run("echo $MARK").Stdout, "offline\n")
	plain.run("echo $MARK; ls").Want(0, "usual\n")

	// The other program comes first after a kill, and the server then starts its own fleet again.
	f.KillWorker(t)
	plain.run("echo $MARK").Want(0, "usual\n")
	wantEqual(t, "the server's mark and files", m.run("echo $MARK; ls").Stdout, "offline\nkept\n")
	providertest.Eventually(t, "the usual file's destroy_after", func() bool { return plain.submit("sessions", "--json").Stdout == "[]\n" })
	offline.submit("run", "--session", "idle", "ls").Want(0, "kept\n")
	offline.start("yardctl", "sessions", "list").Wait().WantStatus(0).WantInStdout("idle", "busy")
	seen := parse[[]struct{ Session string }](t, plain.start("yardctl", "sessions", "list", "--json").Wait().WantStatus(0).Stdout)
	wantEqual(t, "the sessions that a plain yardctl sees", len(seen), 0)

	writeFile(t, filepath.Dir(file), "offline.yaml", markedConfig("edited"))
	offline.run("echo $MARK").Want(0, "edited\n").WantInStderr("reloaded")
	wantEqual(t, "the server's mark after an edit", m.run("echo $MARK").Stdout, "edited\n")

	// One stop ends both fleets, and cancels the job that the queued one waits for.
	check(t, m.Close())
	f.Worker(t, "stop").WantStatus(0)
	plain.submit("sessions").WantStatus(0).WantInStderr("started")
	offline.submit("result", "--wait", queued).Want(0, "edited\n").WantInStderr("started")
}

func TestLocalFleet_IsStartedOnceForEachFileByManyWhoRace(t *testing.T) {
	t.Parallel()
	plain, _ := newInvoker(t)
	var files []string
	for i := range 3 {
		files = append(files, writeFile(t, t.TempDir(), "config.yaml", markedConfig(fmt.Sprint("m", i))))
	}
	plain.naming(files[0] + ".mistyped").run("true").WantStatus(125).WantInStderr(".mistyped")
	var racers []*providertest.Process
	for i := range 9 {
		racers = append(racers, plain.naming(files[i%3]).start("submit", "run", "echo $MARK"))
	}
	var said string
	for i, racer := range racers {
		said += racer.Wait().Want(0, fmt.Sprint("m", i%3, "\n")).Stderr
	}
	wantEqual(t, "the starts", strings.Count(said, "started the local fleet"), 3)
}

func TestLocalFleet_KeepsTheSessionsOfAFileThatMoves(t *testing.T) {
	t.Parallel()
	plain, usual := newInvoker(t)
	dir := t.TempDir()
	plain.run("touch kept").WantStatus(0)
	pid := plain.fleet.WorkerPID()
	want := func(u invoker, mark string) {
		t.Helper()
		u.run("echo $MARK; ls").Want(0, mark+"\nkept\n")
	}

	file := writeFile(t, usual, "config.yaml", markedConfig("a"))
	want(plain, "a")
	want(plain.naming(file), "a")

	renamed := filepath.Join(dir, "renamed.yaml")
	check(t, os.Rename(file, renamed))
	want(plain.naming(renamed), "a")
	check(t, os.Symlink(dir, filepath.Join(dir, "link")))
	want(plain.naming(filepath.Join(dir, "link", "renamed.yaml")), "a")
	wantEqual(t, "the fleet's pid", plain.fleet.WorkerPID(), pid)

	// Moved and edited in place, it is known by its time of birth, where the file system keeps one.
	if born := providertest.Start(t, exec.Command("stat", "-c", "%W", renamed)).Wait().Stdout; born != "0\n" {
		edited := filepath.Join(dir, "edited.yaml")
		check(t, os.Rename(renamed, edited))
		want(plain.naming(writeFile(t, dir, "edited.yaml", markedConfig("edited"))), "edited")
		check(t, os.Rename(edited, renamed))
		want(plain.naming(writeFile(t, dir, "renamed.yaml", markedConfig("a"))), "a")
	}

	// As a move to another file system does, while the fleet is down.
	plain.fleet.KillWorker(t)
	copied := writeFile(t, dir, "copied.yaml", markedConfig("a"))
	check(t, os.Remove(renamed))
	want(plain.naming(copied), "a")

	// An unrelated file does not inherit them, though it may get the inode of the one that is gone.
	check(t, os.Remove(copied))
	plain.naming(writeFile(t, dir, "unrelated.yaml", markedConfig("b"))).run("echo $MARK; ls").Want(0, "b\n")
	writeFile(t, usual, "config.yaml", markedConfig("a"))
	want(plain, "a")
	check(t, os.Remove(file))
	want(plain, "")
}

func TestLocalFleet_InTheForegroundServesProgramsThatNameNoFile(t *testing.T) {
	t.Parallel()
	plain, _ := newInvoker(t)
	given, other := writeFile(t, t.TempDir(), "given.yaml", markedConfig("given")), writeFile(t, t.TempDir(), "other.yaml", markedConfig("other"))
	plain.run("touch built-in").WantStatus(0)
	dev := plain.start("worker", "dev", "--config", given)
	providertest.Eventually(t, "the fleet in the foreground", func() bool { return plain.run("echo $MARK").Stdout == "given\n" })
	plain.naming(other).run("echo $MARK").Want(0, "other\n")
	plain.run("echo $MARK; ls; touch given").Want(0, "given\n")
	plain.naming(given).start("worker", "dev").Wait().WantStatus(1).WantInStderr("already running")

	dev.Signal(syscall.SIGTERM)
	dev.Wait().WantStatus(0)
	plain.run("echo $MARK; ls").Want(0, "\nbuilt-in\n")
	plain.naming(given).run("ls").Want(0, "given\n")
}

func TestLocalFleet_TakesASecretsVariableFromTheProgramThatHasIt(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	origin := ca.Serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	f := newFleet(t, fmt.Sprintf(`
egress: {ca_file: %q}
profiles:
  default:
    policy:
      network_egress: allowlist
      network_allow: [%[2]q]
      network_allow_private: [127.0.0.1/32]
      credentials: [{host: %[2]q, header: X-Token, value_env: ORIGIN_TOKEN}]
`, ca.File(), origin.Host))
	without := invoker{t: t, fleet: f}.naming(f.Config)
	want := func(u invoker, token string) {
		t.Helper()
		u.submit("code", fmt.Sprintf("import urllib.request; urllib.request.urlopen(%q)", origin.URL)).WantStatus(0)
		seen := origin.Requests().Requests
		wantEqual(t, "the token", seen[len(seen)-1].Header.Get("X-Token"), token)
	}
	const first, second = "the-first-token-0123456789", "the-second-token-0123456789"
	without.submit("profiles").WantStatus(0)
	want(without.with("ORIGIN_TOKEN="+first), first)
	want(without.with("ORIGIN_TOKEN="+second), second)
	want(without, second)
	wantEqual(t, "stderr with the same value", without.with("ORIGIN_TOKEN="+second).run("true").Stderr, "")
}
