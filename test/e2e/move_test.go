//go:build linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

const moveConfig = "profiles: {default: {policy: {timeout: 5m}}}\n"

// A movingFleet starts with one worker, so that sessions begin on that.
type movingFleet struct {
	*rig.Cluster
	t     *testing.T
	agent *client.Client
	from  *rig.Worker
}

func startMovingFleet(t *testing.T, flags ...string) *movingFleet {
	t.Parallel()
	f := &movingFleet{Cluster: rig.NewCluster(t, binDir, 1), t: t}
	f.from = f.NewWorker()
	f.from.Flags = flags
	f.from.Start(moveConfig)
	f.agent = f.Client()
	return f
}

func (f *movingFleet) start(action client.Action, o client.Options) *client.Task {
	f.t.Helper()
	task, _, err := f.agent.Start(testfleet.Context(f.t), action, o)
	check(f.t, err)
	return task
}

func (f *movingFleet) do(session string, action client.Action) *client.Result {
	f.t.Helper()
	result, err := f.agent.Do(testfleet.Context(f.t), action, client.Options{Session: session})
	check(f.t, err)
	return result
}

// want runs a command, and checks where it ran and what it printed.
func (f *movingFleet) want(session, command string, on *rig.Worker, stdout string) *client.Result {
	f.t.Helper()
	result := f.do(session, client.Command(command))
	if result.Worker != on.ID() || string(result.Stdout) != stdout {
		f.t.Fatalf("%q printed %q and %q on %s, want %q on %s", command, result.Stdout, result.Stderr, result.Worker, stdout, on.ID())
	}
	return result
}

func (f *movingFleet) drain(w *rig.Worker) {
	f.t.Helper()
	f.Yardctl("drain", w.ID()).WantStatus(0).WantInStderr("holds no session")
}

func TestMove_WaitsForTheRunningJobAndKeepsTheOrder(t *testing.T) {
	f := startMovingFleet(t)
	f.want("idle", "echo asleep > ~/file", f.from, "")
	f.do("idle", client.Pause())
	f.do("idle", client.Keep(time.Hour))
	f.want("busy", "mkfifo /tmp/gate", f.from, "")
	busy := client.Options{Session: "busy"}
	background := f.start(client.Command("sleep 300"), client.Options{Session: "busy", Background: true})
	running := f.start(client.Command("cat /tmp/gate; rm /tmp/gate; echo 0 >> order"), busy)
	var waiting []*client.Task
	send := func() {
		waiting = append(waiting, f.start(client.Command("echo "+strconv.Itoa(len(waiting)+1)+" >> order"), busy))
	}
	send()
	send()
	to := f.NewWorker().Start(moveConfig)

	drain := rig.Start(t, f.Operator(), filepath.Join(binDir, "yardctl"), "drain", f.from.ID())
	testfleet.Await(t, "the idle session to move", func() bool { return f.from.Count("copy_removed") == 1 })
	f.do("busy", client.Shell(wire.Terminal{Columns: 80, Rows: 24}, "sh", "-c", "echo > /tmp/gate")) // which does not wait for the turn
	send()
	drain.Wait().WantStatus(0).WantInStderr("sessions yet to move", "holds no session")
	wantEqual(t, "the sandboxes that are left", len(f.from.Sandboxes()), 0)

	result, err := running.Wait(testfleet.Context(t))
	check(t, err)
	wantEqual(t, "the running job's node", result.Worker, f.from.ID())
	if result, err = background.Wait(testfleet.Context(t)); err == nil || !strings.Contains(err.Error(), "to move its session") {
		t.Errorf("the background job is %s (%v), want it to be told of the move", result.Status, err)
	}
	for i, task := range waiting {
		result, err := task.Wait(testfleet.Context(t))
		check(t, err)
		wantEqual(t, "a waiting job's node", result.Worker, to.ID())
		if told := len(result.Notices) == 1 && strings.Contains(result.Notices[0].Message, "move"); told != (i == 0) {
			t.Errorf("the waiting job %d has the notices %v, want only the first to hear of the move", i, result.Notices)
		}
	}
	f.want("busy", "cat order", to, "0\n1\n2\n3\n")
	wantEqual(t, "the notices of a session that had no processes", len(f.want("idle", "cat ~/file", to, "asleep\n").Notices), 0)
}

func TestMove_ASessionStaysWholeUntilAWorkerCanServeIt(t *testing.T) {
	f := startMovingFleet(t)
	f.want("mine", "echo kept > file; sleep 300 > /dev/null 2>&1 & echo $! > pid", f.from, "")
	wantStays := func(why string) {
		t.Helper()
		f.Yardctl("drain", f.from.ID()).WantStatus(1).WantInStdout("mine", why).WantInStderr("1 of its sessions could not move")
		f.want("mine", "kill -0 $(cat pid) && cat file", f.from, "kept\n")
	}
	wantStays(`no other worker that takes sessions has the profile "default"`)
	to := f.NewWorker().Start("worker: {max_protocol: 9}\n" + moveConfig)
	wantStays("too old")
	to.Reload(moveConfig)
	f.Yardctl("drain", f.from.ID(), "--stay").WantStatus(0)
	f.want("mine", "cat file", f.from, "kept\n")
	f.Yardctl("tenants", "set", "default", "--stored", "1MB").WantStatus(0)
	f.want("mine", "head -c 2000000 /dev/urandom > big; cksum big > sum", f.from, "")
	f.drain(f.from)
	f.want("mine", "cksum big | cmp - sum && cat file", to, "kept\n")
}

func TestMove_OnSIGTERMOnlyWithItsFlag(t *testing.T) {
	f := startMovingFleet(t, "--move-on-sigterm")
	f.want("mine", "echo kept > file", f.from, "")
	to := f.NewWorker().Start(moveConfig)
	f.from.Reload(moveConfig)
	f.want("mine", "cat file", f.from, "kept\n")

	f.from.Signal(syscall.SIGTERM)
	f.want("mine", "cat file", to, "kept\n")

	f.from.Start(moveConfig)
	to.Signal(syscall.SIGTERM)
	to.Start(moveConfig)
	f.want("mine", "echo more >> file", to, "")
	f.drain(to) // the first node is not drained once it has started again
	f.want("mine", "cat file", f.from, "kept\nmore\n")
}

func TestMove_TheSessionKeepsItsTermsAndItsMounts(t *testing.T) {
	f := startMovingFleet(t)
	f.want("data", "echo rows > table", f.from, "")
	data := f.do("data", client.CreateSnapshot(wire.SnapshotOptions{})).Snapshot.ID
	_, err := f.agent.Do(testfleet.Context(t), client.Command("true"), client.Options{Session: "mounts", Mounts: []wire.Mount{{Snapshot: data, Path: "/data"}}})
	check(t, err)
	f.do("terms", client.Create(wire.Terms{Labels: map[string]string{"task": "7"}, Narrowed: true}, time.Hour))
	f.want("terms", "echo kept > file", f.from, "")
	tenure := func() *wire.Tenure {
		sessions, err := f.agent.Sessions(testfleet.Context(t), "", "")
		check(t, err)
		return sessions[slices.IndexFunc(sessions, func(s wire.SessionInfo) bool { return s.Session == "terms" })].Tenure
	}
	before := tenure()
	to := f.NewWorker().Start(moveConfig)
	f.drain(f.from)
	f.want("mounts", "cat /data/table", to, "rows\n")
	f.want("terms", "cat file", to, "kept\n")
	wantEqual(t, "the lifetime, labels and network", tenure(), before)
}

// killedInAMove moves a session, and leaves its old node as a kill does just before or after the record is written: with the copy.
// meanwhile runs while that node is down, and may put the record back.
func (f *movingFleet) killedInAMove(session string, meanwhile func()) {
	volumes, saved := filepath.Join(f.from.NodeDir(), "local"), filepath.Join(f.t.TempDir(), "local")
	f.do(session, client.Pause())
	f.do(session, client.Keep(time.Hour))
	handle := f.from.Sandboxes()[0].Handle
	check(f.t, exec.Command("cp", "-a", volumes, saved).Run())
	f.drain(f.from)
	f.Yardctl("undrain", f.from.ID()).WantStatus(0)
	f.from.Signal(syscall.SIGTERM)

	check(f.t, exec.Command("cp", "-a", saved, f.from.NodeDir()).Run())
	files, _ := filepath.Glob(filepath.Join(f.from.NodeDir(), "sessions", "moved.*"))
	var departure queue.Departure
	check(f.t, wire.Unmarshal([]byte(readFile(f.t, files[0])), &departure))
	departure.Copy, departure.Done = string(handle), false
	check(f.t, os.WriteFile(files[0], wire.Marshal(departure), 0o600))
	meanwhile()
	f.from.Start(moveConfig)
}

func TestMove_ANodeThatComesBackRemovesItsCopy(t *testing.T) {
	f := startMovingFleet(t)
	f.want("mine", "echo old > file", f.from, "")
	to := f.NewWorker().Start(moveConfig)
	f.killedInAMove("mine", func() {
		f.want("mine", "cat file", to, "old\n")
		f.do("mine", client.Destroy(client.DestroyOptions{}))
		to.Signal(syscall.SIGTERM)
	})
	f.want("mine", "ls", f.from, "")
	wantEqual(t, "the copies that were removed", f.from.Count("copy_removed"), 2)
	wantEqual(t, "the records that were mended", f.from.Count("record_mended"), 0)
}

func TestMove_AKillBeforeTheRecordIsWrittenLosesNothing(t *testing.T) {
	f := startMovingFleet(t)
	f.want("mine", "echo kept > file", f.from, "")
	to := f.NewWorker().Start(moveConfig)
	restore := f.BackUp()
	f.killedInAMove("mine", func() {
		to.Signal(syscall.SIGTERM)
		restore()
	})
	f.want("mine", "cat file", f.from, "kept\n")
}

func TestMove_NATSGoesBackToBeforeIt(t *testing.T) {
	f := startMovingFleet(t)
	f.want("mine", "echo old > file", f.from, "")
	restore := f.BackUp()
	to := f.NewWorker().Start(moveConfig)
	f.drain(f.from)
	f.want("mine", "echo new > file", to, "")
	f.from.Signal(syscall.SIGTERM)
	to.Signal(syscall.SIGTERM)
	restore()

	f.from.Start(moveConfig)
	if result, err := f.agent.Do(testfleet.Context(t), client.Command("ls"), client.Options{Session: "mine"}); result.Status != wire.StatusRefused {
		t.Fatalf("the old node's answer is %s with %q (%v), want a refusal: the move's snapshot is gone", result.Status, result.Stdout, err)
	}
	f.from.Signal(syscall.SIGTERM)
	to.Start(moveConfig)
	testfleet.Await(t, "the new node to mend the record", func() bool { return to.Count("record_mended") > 0 })
	f.want("mine", "cat file", to, "new\n")

	f.from.Start(moveConfig)
	f.Yardctl("undrain", f.from.ID()).WantStatus(0)
	f.drain(to)
	f.want("mine", "cat file", f.from, "new\n")
}

func TestMove_NATSGoesBackToBeforeAForkAndItsMount(t *testing.T) {
	f := startMovingFleet(t)
	f.want("data", "echo rows > table", f.from, "")
	restore := f.BackUp()
	data := f.do("data", client.CreateSnapshot(wire.SnapshotOptions{})).Snapshot.ID
	_, err := f.agent.Do(testfleet.Context(t), client.Command("echo own > file"), client.Options{Session: "fork", From: data, Mounts: []wire.Mount{{Snapshot: data, Path: "/data"}}})
	check(t, err)
	f.do("fork", client.Pause())
	f.do("fork", client.Keep(time.Hour))
	f.from.Signal(syscall.SIGTERM)
	restore()
	f.from.Start(moveConfig)
	f.want("fork", "cat table file /data/table", f.from, "rows\nown\nrows\n")

	f.NewWorker().Start(moveConfig)
	f.Yardctl("drain", f.from.ID()).WantStatus(1).WantInStdout("fork", "no other node could mount /data")
}

func TestMove_TheSessionKeepsItsImageAndItsRoot(t *testing.T) {
	f := startMovingFleet(t)
	registry := testimage.NewRegistry(t)
	push := func(version string) testimage.Ref {
		marker := testimage.Files(t, testimage.File{Name: "version", Body: version})
		return registry.Push(t, "task:latest", testimage.Image{Layers: []testimage.Layer{testimage.Shell(t), marker}})
	}
	config := "profiles: {default: {policy: {writable_root: true, images: ['" + registry.Host + "/*']}}}"
	wantEqual(t, "the reload", f.from.Reload(config), true)
	_, err := f.agent.Do(testfleet.Context(t), client.Command("echo changed > /root-file"), client.Options{Session: "mine", Image: push("first\n").Tagged, As: "root"})
	check(t, err)
	push("second\n")
	to := f.NewWorker().Start(config)
	f.drain(f.from)
	f.want("mine", "cat /version /root-file", to, "first\nchanged\n")
}

func TestMove_TheSessionKeepsItsCredential(t *testing.T) {
	f, ca := startMovingFleet(t), testregistry.NewCA(t)
	origin := serveKeyReversed(t, ca)
	config := fmt.Sprintf(`egress: {ca_file: %q}
profiles:
  default:
    policy:
      network_egress: allowlist
      network_allow: [%[2]q]
      network_allow_private: [127.0.0.1/32]
      credentials: [{name: api, host: %[2]q, header: X-Key, from: session}]
`, ca.File(), origin.Host)
	wantEqual(t, "the reload", f.from.Reload(config), true)
	f.want("mine", "true", f.from, "")
	set := exec.Command(filepath.Join(binDir, "submit"), "credential", "set", "api", "--session", "mine")
	set.Env, set.Stdin = []string{"SANDYARD_CREDS=" + f.Agent(), "HOME=" + t.TempDir()}, strings.NewReader("0123456789abcdef")
	providertest.Start(t, set).Wait().WantStatus(0)
	to := f.NewWorker().Start(config)
	f.drain(f.from)
	f.want("mine", fmt.Sprintf(`python3 -c 'import urllib.request as r; print(r.urlopen("%s").read().decode())'`, origin.URL), to, "fedcba9876543210\n")
}

func TestMove_ASessionOverItsDiskLimitMovesAndCanBeRestored(t *testing.T) {
	f := startMovingFleet(t)
	const config = "profiles: {default: {policy: {disk_mb: 10}}}"
	f.want("mine", "echo kept > file", f.from, "")
	small := f.do("mine", client.CreateSnapshot(wire.SnapshotOptions{})).Snapshot.ID
	f.want("mine", "yes | head -c 6000000 | tee one > two", f.from, "")
	wantEqual(t, "the reload", f.from.Reload(config), true)
	testfleet.Await(t, "the limit to refuse a job", func() bool {
		_, err := f.agent.Do(testfleet.Context(t), client.Command("true"), client.Options{Session: "mine"})
		return wire.CodeOf(err) == wire.CodeQuotaExceeded
	})
	f.do("mine", client.CreateSnapshot(wire.SnapshotOptions{}))
	to := f.NewWorker().Start(config)
	f.drain(f.from)
	f.do("mine", client.Stat("two"))
	f.do("mine", client.Restore(small))
	f.want("mine", "ls", to, "file\n")
}
