package e2e

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

// keysCommand runs `yardctl keys VERB` on the agent ada.
func keysCommand(t *testing.T, fleet *testfleet.Fleet, verb string, flags ...string) providertest.Outcome {
	t.Helper()
	return runAs(t, fleet.Operator.Path, "yardctl", append([]string{"keys", verb, "--tenant", testfleet.Tenant, "--agent", "ada"}, flags...)...)
}

func loadAgent(t *testing.T, path string) testfleet.Member {
	t.Helper()
	c, err := creds.Load(path, wire.RoleAgent)
	check(t, err)
	return testfleet.Member{Path: path, Credentials: c}
}

// sendSignedBy publishes a request that another of the agent's keys has signed, an hour ago by its own word.
func (a *rawAgent) sendSignedBy(key wire.PrivateKey, id string) *wire.Result {
	a.t.Helper()
	e := a.envelope(id, wire.ExecutionRequest{Op: wire.OpRun, Session: "late", Command: "true"})
	e.Issued -= wire.Instant(time.Hour.Microseconds())
	return a.publish(e.Scope, e.Seal(key), "")
}

func TestRotationLetsAcceptedWorkFinish(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	node := rig.NewWorker(t, binDir, fleet.Worker.Path).Start(fleetPlainConfig)
	old := fleet.Agent("ada")
	ada := connectLogged(t, old.Path)
	background := ada.start(client.Command(`read line; echo "got $line"`), client.Options{Session: "held", Background: true})
	running := ada.start(client.Command("mkfifo gate; echo ran > log; cat gate"), client.Options{Session: "held"})
	waiting := ada.start(client.Command("cat log"), client.Options{Session: "held"})
	echo, end := ada.echoing("stream", client.Command("cat"))
	echo("before")
	press, exit := ada.echoing("shell", client.Shell(wire.Terminal{Rows: 24, Columns: 80}, "sh", "-c", "head -n 2 > /dev/null"))
	press("echoed by the terminal")

	// The new file travels slowly, so the client is shut out before it comes.
	next := filepath.Join(t.TempDir(), "next")
	gone := rawNATS(t, fleet, old)
	keysCommand(t, fleet, "rotate", "--keep-old", "--out", next).WantStatus(0).WantInStderr("keys retire")
	ada.run("other", "echo the old key still works")
	retiring := rig.Start(t, fleet.Operator.Path, filepath.Join(binDir, "yardctl"), "keys", "retire", "--tenant", testfleet.Tenant, "--agent", "ada")
	testfleet.Await(t, "NATS to drop the old key", func() bool { return !gone.IsConnected() })
	check(t, statedir.Write(old.Path, []byte(readFile(t, next))))
	ada.run("other", "echo this waits for the new file")
	echo("after")
	end()
	press("and again")
	exit()
	retiring.Wait().WantStatus(0).WantInStdout("retired " + old.Record.Key.String())

	fresh := rawConnect(t, fleet, loadAgent(t, next))
	late := fresh.sendSignedBy(old.Signer.Key, "late")
	rawWantRefusal(t, late, wire.CodeUnauthenticated)
	wantContains(t, late.Error.Message, "was retired at")
	runAs(t, writeFile(t, t.TempDir(), "old", string(old.JSON())), "submit", "run", "--", "true").WantStatus(125).WantInStderr("retired")

	// The next worker admits the old key's requests again.
	node.Signal(syscall.SIGKILL)
	node.Start(fleetPlainConfig)
	check(t, background.Write(testfleet.Context(t), []byte("it\n")))
	wantEqual(t, "the background job", string(ada.wantResult(background, wire.StatusCompleted, "").Stdout), "got it\n")
	check(t, running.Signal(testfleet.Context(t), "TERM"))
	wantEqual(t, "the running job's exit code", ada.wantResult(running, wire.StatusCompleted, "").ExitCode, 143)
	runAs(t, next, "submit", "result", "--wait", waiting.Handle()).Want(0, "ran\n")
}

func TestRevokingARetiredKeyEndsItsWork(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	rig.NewWorker(t, binDir, fleet.Worker.Path).Start(fleetPlainConfig)
	old := fleet.Agent("ada")
	ada := connectLogged(t, old.Path)
	job := ada.start(client.Command("sleep 1000"), client.Options{Background: true})
	keysCommand(t, fleet, "retire").WantStatus(1).WantInStderr("only one key")
	keysCommand(t, fleet, "rotate", "--out", old.Path).WantStatus(0).WantInStdout("added", "retired")
	keysCommand(t, fleet, "list").WantInStdout("retired", "active")
	still, err := job.Poll(testfleet.Context(t))
	check(t, err)
	wantEqual(t, "the retired key's job", still.Status, wire.StatusPending)

	keysCommand(t, fleet, "revoke", "--key", old.Record.Key.String()).WantStatus(0)
	_, err = job.Wait(testfleet.Context(t))
	wantContains(t, err.Error(), "revoked")
	keysCommand(t, fleet, "retire", "--key", old.Record.Key.String()).WantStatus(1).WantInStderr("revoked")
	ada.run("s", "echo the new key is untouched")
}

func TestClientThatGetsNoNewFileGivesUpAndRecovers(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	rig.NewWorker(t, binDir, fleet.Worker.Path).Start(fleetPlainConfig)
	old, next := fleet.Agent("ada"), filepath.Join(t.TempDir(), "next")
	ada := connectLogged(t, old.Path)
	job := ada.start(client.Command("cat"), client.Options{Background: true})
	keysCommand(t, fleet, "rotate", "--out", next).WantStatus(0)
	check(t, statedir.Write(old.Path, []byte("{")))
	result := ada.wantResult(job, wire.StatusPending, wire.CodeUnauthenticated)
	wantContains(t, result.Error.Message, "retired", "not a Sandyard credentials file", "the job goes on")
	refused, _ := ada.client.Do(testfleet.Context(t), client.Command("true"), client.Options{})
	wantEqual(t, "a new request", refused.Status, wire.StatusRefused)

	check(t, statedir.Write(old.Path, []byte(readFile(t, next))))
	ada.awaitLog("credentials_reloaded")
	again, err := ada.client.Task(job.Handle(), io.Discard, nil)
	check(t, err)
	check(t, again.CloseInput(testfleet.Context(t)))
	ada.wantResult(again, wire.StatusCompleted, "")
}

func TestGatewayAndMCPServerOutliveARotation(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	rig.NewWorker(t, binDir, fleet.Worker.Path).Start(fleetPlainConfig)
	ada, key := fleet.Agent("ada"), strings.Repeat("k", 32)
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(binDir, program), args...)
		cmd.Env = append(cmd.Environ(), creds.Variable+"="+ada.Path)
		return cmd
	}
	web := webClient{t: t, url: rig.Gateway(t, command("gateway", "--api-key-file", writeFile(t, t.TempDir(), "keys", key))), next: http.DefaultTransport}
	box := web.with(e2bapi.HeaderAPIKey, key).enter().with(e2bapi.HeaderAPIKey, "")
	box.bash("echo gateway > kept")
	m := connectModel(t, command("submit", "mcp", "--session", "mcp"))
	m.run("echo mcp > kept")

	keysCommand(t, fleet, "rotate", "--out", ada.Path).WantStatus(0)
	wantEqual(t, "the file, by the sandbox's token", box.bash("cat kept"), "gateway\n")
	wantEqual(t, "the file, through MCP", m.run("cat kept").Stdout, "mcp\n")
}

// Under the shipped units, root rotates a file that only the gateway's user may read.
func TestRotationKeepsTheFilesOwnerModeAndLink(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	old, link := fleet.Agent("ada"), filepath.Join(t.TempDir(), "link")
	uid, gid := os.Geteuid(), os.Getegid()
	if uid == 0 {
		uid, gid = 1234, 4321
	}
	check(t, os.Chown(old.Path, uid, gid))
	check(t, os.Chmod(old.Path, 0o440))
	check(t, os.Symlink(old.Path, link))
	keysCommand(t, fleet, "rotate", "--keep-old", "--out", link).WantStatus(0)
	if loadAgent(t, old.Path).Record.Key == old.Record.Key {
		t.Error("the file that the link names still has the old key")
	}
	info, err := os.Stat(link)
	check(t, err)
	owner, _ := info.Sys().(*syscall.Stat_t)
	wantEqual(t, "the owner, the group and the mode", [3]int{int(owner.Uid), int(owner.Gid), int(info.Mode())}, [3]int{uid, gid, 0o440})
}

func TestKeyExpires(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	path := filepath.Join(t.TempDir(), "key")
	for _, bad := range []string{"90", "0s", "-1d", "500ms", "3651d", "soon"} {
		keysCommand(t, fleet, "add", "--expires="+bad, "--out", path).WantStatus(2)
	}
	keysCommand(t, fleet, "add", "--expires", "90d", "--out", path).WantStatus(0)
	first := loadAgent(t, path)
	user, err := jwt.DecodeUserClaims(first.NATSJWT)
	check(t, err)
	wantEqual(t, "the end of its NATS user", user.Expires, first.Record.Expires.Time().Unix())
	listed := parse[[]struct{ Expires time.Time }](t, keysCommand(t, fleet, "list", "--json").Stdout)
	wantEqual(t, "the listed end", listed[0].Expires.Unix(), user.Expires)
	keysCommand(t, fleet, "rotate", "--keep-old", "--out", path).WantStatus(0)
	wantEqual(t, "the next key's life", loadAgent(t, path).Record.Life(), 90*24*time.Hour)
	keysCommand(t, fleet, "rotate", "--keep-old", "--expires", "never", "--out", path).WantStatus(0)
	lasting := loadAgent(t, path)
	wantEqual(t, "the end of a key that has none", lasting.Record.Expires, 0)
	keysCommand(t, fleet, "rotate", "--out", path).WantStatus(1).WantInStderr("different times")

	// No worker runs until the key has expired, so its request is accepted before the end and read after it.
	ada, now := rawConnect(t, fleet, lasting), time.Now().Truncate(time.Second)
	brief := fleet.Register(wire.GenerateKey(), wire.KeyRecord{
		Tenant: testfleet.Tenant, Name: "ada", Created: wire.InstantOf(now.Add(-time.Hour)), Expires: wire.InstantOf(now.Add(12 * time.Second)),
	})
	agent := rawConnect(t, fleet, brief)
	accepted := ada.envelope("accepted", wire.ExecutionRequest{Op: wire.OpRun, Session: "s", Command: "true"})
	check(t, agent.queue.Submit(testfleet.Context(t), accepted.Scope, accepted.Seal(brief.Signer.Key), queue.Hints{}))
	soon := fleet.Register(wire.GenerateKey(), wire.KeyRecord{
		Tenant: testfleet.Tenant, Name: "bob", Created: wire.InstantOf(now.AddDate(0, 0, -89)), Expires: wire.InstantOf(now.AddDate(0, 0, 1)),
	})
	runAs(t, fleet.Operator.Path, "yardctl", "status").WantInStdout("Warning: the key " + soon.Record.Key.String()[:16] + " of acme/bob expires")
	testfleet.Await(t, "NATS to drop the key", func() bool { return agent.nats.IsClosed() })

	rig.NewWorker(t, binDir, fleet.Worker.Path).Start(fleetPlainConfig)
	when := "expired at " + brief.Record.Expires.Time().UTC().Format(time.RFC3339)
	runAs(t, brief.Path, "submit", "run", "--", "true").WantStatus(125).WantInStderr(when)
	_, err = agent.client.Do(testfleet.Context(t), client.Command("true"), client.Options{})
	wantContains(t, err.Error(), when)
	wantContains(t, ada.sendSignedBy(brief.Signer.Key, "late").Error.Message, when)
	testfleet.Await(t, "the accepted request's result", func() bool {
		state, _ := ada.queue.Fetch(t.Context(), accepted.Scope, queue.SlotOfID(accepted.ID))
		result, _ := ada.Trust.OpenResult(state.Result)
		return result != nil && result.Status == wire.StatusCompleted
	})
	keysCommand(t, fleet, "list").WantInStdout("expired")
}

func TestRestoreBringsNoRetiredKeyBack(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, binDir, 1)
	w := c.NewWorker().Start(fleetPlainConfig)
	backup, next := filepath.Join(t.TempDir(), "backup"), filepath.Join(t.TempDir(), "next")
	c.Yardctl("backup", backup).WantStatus(0)
	c.Yardctl("keys", "rotate", "--tenant", "default", "--agent", "agent", "--out", next).WantStatus(0)
	key := loadAgent(t, c.Agent()).Record.Key.String()
	testfleet.Await(t, "the worker to remember the key", func() bool {
		text, _ := os.ReadFile(filepath.Join(w.NodeDir(), "revoked"))
		return strings.Contains(string(text), key)
	})
	w.Signal(syscall.SIGKILL)
	c.Wipe()
	c.Yardctl("restore", backup).WantStatus(0)
	w.Start(fleetPlainConfig)
	c.Yardctl("keys", "list").WantInStdout("retired")
	runAs(t, c.Agent(), "submit", "profiles").WantStatus(125).WantInStderr("NATS refuses")
}
