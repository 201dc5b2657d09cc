package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

const extensionsConfig = "extensions: {enabled: true}\n" + fleetPlainConfig

// idleModule exports a memory, and a _start that does nothing.
const idleModule = "\x00asm\x01\x00\x00\x00" + "\x01\x04\x01\x60\x00\x00" + "\x03\x02\x01\x00" + "\x05\x03\x01\x00\x01" +
	"\x07\x13\x02\x06memory\x02\x00\x06_start\x00\x00" + "\x0a\x04\x01\x02\x00\x0b"

// A keyYard is a fleet of one server and one worker, which runs extensions.
type keyYard struct {
	*rig.Cluster
	t      *testing.T
	worker *rig.Worker
}

func startKeyYard(t *testing.T) keyYard {
	c := rig.NewCluster(t, binDir, 1)
	y := keyYard{c, t, c.NewWorker().Start(extensionsConfig)}
	y.submit("put", writeFile(t, t.TempDir(), "idle.wasm", idleModule), "idle.wasm").WantStatus(0)
	return y
}

func (y keyYard) submit(args ...string) providertest.Outcome {
	y.t.Helper()
	return runAs(y.t, y.Agent(), "submit", args...)
}

// addAgent returns the new key's file, and the subject of its record.
func (y keyYard) addAgent(operator, name string) (path, subject string) {
	y.t.Helper()
	path = filepath.Join(y.t.TempDir(), name)
	runAs(y.t, operator, "yardctl", "keys", "add", "--tenant", "default", "--agent", name, "--out", path).WantStatus(0)
	agent, err := creds.Load(path, wire.RoleAgent)
	check(y.t, err)
	return path, "sy.ctl.key." + agent.Record.Key.String()
}

// install promotes an extension, and has an operator approve it.
func (y keyYard) install(operator, name string) {
	y.t.Helper()
	y.submit("promote", "idle.wasm", "--name", name).WantStatus(0)
	for _, q := range parse[[]question](y.t, y.Yardctl("approvals", "--json").WantStatus(0).Stdout) {
		if q.Name == name {
			runAs(y.t, operator, "yardctl", "approve", q.ID).WantStatus(0)
		}
	}
	y.submit("invoke", name).WantStatus(0)
}

func (y keyYard) publish(subject string, data []byte) {
	y.t.Helper()
	nc := y.NATS()
	defer nc.Close()
	js, err := jetstream.New(nc)
	check(y.t, err)
	_, err = js.Publish(testfleet.Context(y.t), subject, data)
	check(y.t, err)
}

func (y keyYard) awaitRemembered(subject string) {
	y.t.Helper()
	testfleet.Await(y.t, "the worker's copy of "+subject, func() bool {
		text, _ := os.ReadFile(filepath.Join(y.worker.NodeDir(), "revoked"))
		return strings.Contains(string(text), subject+" ")
	})
}

func TestRevokedOperator_SignsNothingMoreAndWhatItSignedStillWorks(t *testing.T) {
	t.Parallel()
	y := startKeyYard(t)
	revoke := func(name string) providertest.Outcome {
		return y.Yardctl("operators", "revoke", name, "--root-secret", y.RootSecret())
	}
	revoke("operator").WantStatus(1).WantInStderr("the last operator")
	alicePath := y.AddOperator("alice")
	revoke("operator").WantStatus(1).WantInStderr("cannot revoke yourself")
	revoke("bob").WantStatus(1).WantInStderr("no key has the name")
	hers, subject := y.addAgent(alicePath, "hers")
	y.install(alicePath, "tool")
	runAs(t, hers, "submit", "run", "--", "echo kept > file").WantStatus(0)
	backup := filepath.Join(t.TempDir(), "backup")
	y.Yardctl("backup", backup).WantStatus(0)

	revoke("alice").WantStatus(0).WantInStdout("default/hers", "default/tool")
	wantRevoked := func() {
		t.Helper()
		runAs(t, alicePath, "yardctl", "status").WantStatus(1).WantInStderr("NATS refuses")
		runAs(t, hers, "submit", "run", "--", "cat file").Want(0, "kept\n")
		y.submit("invoke", "tool").WantStatus(0)
	}
	wantRevoked()

	// A record that she signs now, and another delivers, is not believed.
	alice, err := creds.Load(alicePath, wire.RoleOperator)
	check(t, err)
	nc := y.NATS()
	stored := lastMessage(t, nc, "SY_CONTROL", subject).Data
	nc.Close()
	forged := wire.PeekKeyRecord(stored)
	forged.Revoked, forged.Version, forged.Issuer = true, 99, alice.KeyRecord
	y.publish(subject, forged.Seal(alice.Signer.Key))
	runAs(t, hers, "submit", "run", "--", "cat file").Want(0, "kept\n")
	y.publish(subject, stored)

	// The back-up has her signatures, and not her revocation.
	y.Wipe()
	y.Yardctl("restore", backup).WantStatus(0)
	testfleet.Await(t, "the worker to bring the revocation back", func() bool { return y.worker.Count("revoked_again") > 0 })
	y.Yardctl("restore", backup).WantStatus(0)
	wantRevoked()

	// The first operator signed the agent that every worker's file starts the fleet with.
	successor := y.AddOperator("carol")
	runAs(t, successor, "yardctl", "operators", "revoke", "operator", "--root-secret", y.RootSecret()).WantStatus(0).WantInStdout("default/agent")
	y.worker.Signal(syscall.SIGTERM)
	y.worker.Start(extensionsConfig)
	wantRevoked()
	runAs(t, successor, "yardctl", "status", "--check").WantStatus(0)
}

func TestRevocations_OutlastAReplayADeletionAndARestore(t *testing.T) {
	t.Parallel()
	y := startKeyYard(t)
	const entrySubject = "sy.ext.entry.default.tool"
	y.install(y.Operator(), "tool")
	agent, agentSubject := y.addAgent(y.Operator(), "gone")
	poolPath := y.AddWorkerKey("pool")
	pool, err := creds.Load(poolPath, wire.RoleWorker)
	check(t, err)
	poolSubject := "sy.ctl.key." + pool.Record.Key.String()

	// The pool's worker signs a result, and the manifest of a build that waits.
	y.worker.Signal(syscall.SIGTERM)
	first := y.worker
	first.UseCredentials(poolPath)
	first.Start(extensionsConfig)
	earlier := parse[struct{ Task string }](t, y.submit("run", "--json", "--", "echo earlier").WantStatus(0).Stdout).Task
	y.submit("promote", "idle.wasm", "--name", "waiting").WantStatus(0)
	first.Signal(syscall.SIGTERM)
	first.UseCredentials(y.AddWorkerKey("next"))
	first.Start(extensionsConfig)

	nc := y.NATS()
	old := map[string][]byte{
		entrySubject: lastMessage(t, nc, "SY_EXTENSIONS", entrySubject).Data,
		agentSubject: lastMessage(t, nc, "SY_CONTROL", agentSubject).Data,
		poolSubject:  lastMessage(t, nc, "SY_CONTROL", poolSubject).Data,
	}
	backup := filepath.Join(t.TempDir(), "backup")
	y.Yardctl("backup", backup).WantStatus(0)
	y.Yardctl("workers", "revoke", "pool").WantStatus(0)
	y.Yardctl("keys", "revoke", "--tenant", "default", "--agent", "gone").WantStatus(0)
	decide(t, y.Cluster, "revoke", "tool", "install")
	for _, subject := range []string{agentSubject, poolSubject, "sy.ctl.withdrawn.default.tool"} {
		y.awaitRemembered(subject)
	}

	replay := func() {
		for subject, data := range old {
			y.publish(subject, data)
		}
	}
	wantRevoked := func() {
		t.Helper()
		y.submit("invoke", "tool").WantStatus(125).WantInStderr("not_found")
		for _, subject := range []string{agentSubject, poolSubject} {
			testfleet.Await(t, "the revocation to be stored again", func() bool {
				return wire.PeekKeyRecord(lastMessage(t, nc, "SY_CONTROL", subject).Data).Revoked
			})
		}
		y.Yardctl("approvals").WantStatus(0).WantInStdout("waiting")
		runAs(t, agent, "submit", "run", "--", "true").WantStatus(125).WantInStderr("unauthenticated")
		y.submit("result", earlier).Want(0, "earlier\n")
	}
	replay()
	wantRevoked()

	first.Signal(syscall.SIGKILL)
	replay()
	js, err := jetstream.New(nc)
	check(t, err)
	control, err := js.Stream(testfleet.Context(t), "SY_CONTROL")
	check(t, err)
	check(t, control.Purge(testfleet.Context(t), jetstream.WithPurgeSubject("sy.ctl.withdrawn.>")))
	first.Start(extensionsConfig)
	wantRevoked()

	// The worker makes the streams anew, so the restore stores each result again, after its key has ended.
	first.Signal(syscall.SIGKILL)
	y.Wipe()
	first.Start(extensionsConfig)
	y.Yardctl("restore", backup).WantStatus(0)
	nc = y.NATS()
	wantRevoked()

	y.install(y.Operator(), "tool")
	decide(t, y.Cluster, "approve", "waiting", "install")
	y.submit("invoke", "waiting").WantStatus(0)
}
