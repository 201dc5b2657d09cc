package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/internal/queue"
	"github.com/sandyard-project/sandyard/internal/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/local"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A fleetNode is a state directory, and the `worker run` process that has it now.
type fleetNode struct {
	t     *testing.T
	fleet *testfleet.Fleet
	home  string
	cmd   *exec.Cmd
}

func fleetStartNode(t *testing.T, fleet *testfleet.Fleet, config string) *fleetNode {
	t.Helper()
	n := &fleetNode{t: t, fleet: fleet, home: t.TempDir()}
	t.Cleanup(n.remove)
	n.start(config)
	return n
}

func (n *fleetNode) start(config string) {
	n.t.Helper()
	path := filepath.Join(n.home, "config.yaml")
	testfleet.Check(n.t, os.WriteFile(path, []byte(config), 0o600))
	log, err := os.OpenFile(filepath.Join(n.home, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	testfleet.Check(n.t, err)
	defer log.Close()

	joined := n.count("ready")
	n.cmd = exec.Command(filepath.Join(binDir, "worker"), "run", "--config", path)
	n.cmd.Env, n.cmd.Stderr = []string{"SANDYARD_HOME=" + n.home, "SANDYARD_CREDS=" + n.fleet.Worker.Path, "PATH=" + os.Getenv("PATH")}, log
	testfleet.Check(n.t, n.cmd.Start())
	testfleet.Await(n.t, "the worker to join", func() bool {
		if log := n.log(); strings.Contains(log, "\nworker: ") || strings.HasPrefix(log, "worker: ") {
			n.t.Fatal(log)
		}
		return n.count("ready") > joined
	})
}

func (n *fleetNode) signal(sig syscall.Signal) {
	n.t.Helper()
	testfleet.Check(n.t, n.cmd.Process.Signal(sig))
	if sig == syscall.SIGKILL || sig == syscall.SIGTERM {
		if err := n.cmd.Wait(); err != nil && sig == syscall.SIGTERM {
			n.t.Errorf("the worker did not exit cleanly: %v", err)
		}
		n.cmd = nil
	}
}

func (n *fleetNode) id() string {
	id, _ := os.ReadFile(filepath.Join(n.home, "node", "id"))
	return string(bytes.TrimSpace(id))
}

func (n *fleetNode) log() string {
	log, _ := os.ReadFile(filepath.Join(n.home, "log"))
	return string(log)
}

func (n *fleetNode) count(event string) int { return strings.Count(n.log(), `"event":"`+event+`"`) }

// provider reaches the node's sandboxes from outside the worker.
func (n *fleetNode) provider() providers.Provider {
	n.t.Helper()
	p, err := local.New(testfleet.Context(n.t), providers.Settings{
		Owner: n.id(), StateDir: filepath.Join(n.home, "node", "local"), Guest: filepath.Join(binDir, "guest"), Decode: func(any) error { return nil },
	})
	testfleet.Check(n.t, err)
	return p
}

func (n *fleetNode) sandboxes() []providers.Listing {
	n.t.Helper()
	list, err := n.provider().List(testfleet.Context(n.t))
	testfleet.Check(n.t, err)
	return list
}

func (n *fleetNode) remove() {
	if n.cmd != nil {
		n.signal(syscall.SIGKILL)
	}
	for _, sandbox := range n.sandboxes() {
		testfleet.Check(n.t, n.provider().Destroy(testfleet.Context(n.t), sandbox.Handle))
	}
	if log := n.log(); n.t.Failed() || strings.Contains(log, "DATA RACE") || n.count("panic") > 0 {
		n.t.Errorf("the log of worker %s:\n%s", n.id(), log)
	}
}

// A rawAgent has an agent's credentials, and both uses the client and goes past it.
type rawAgent struct {
	testfleet.Member
	t      *testing.T
	client *client.Client
	queue  *queue.Agent
	nats   *nats.Conn
}

func rawConnect(t *testing.T, fleet *testfleet.Fleet, m testfleet.Member) *rawAgent {
	t.Helper()
	c, err := client.Connect(t.Context(), client.Config{Credentials: m.Path})
	testfleet.Check(t, err)
	t.Cleanup(c.Close)
	return &rawAgent{Member: m, t: t, client: c, queue: queue.NewAgent(fleet.Dial(m)), nats: rawNATS(t, fleet, m)}
}

func rawNATS(t *testing.T, fleet *testfleet.Fleet, m testfleet.Member) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(fleet.URL, nats.UserJWTAndSeed(m.NATSJWT, m.NATSSeed), nats.CustomInboxPrefix("_INBOX.agent."+m.Record.Name),
		nats.PermissionErrOnSubscribe(true), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	testfleet.Check(t, err)
	t.Cleanup(nc.Close)
	return nc
}

func (a *rawAgent) scope(session string) wire.Digest {
	return wire.Address{Tenant: a.Record.Tenant, Agent: a.Record.Name, Profile: "default", Session: session}.Scope(wire.PerSession)
}

// place returns the tokens that name one of the agent's sessions in a subject.
func (a *rawAgent) place(session string) string {
	return a.Record.Tenant + "." + a.Record.Name + "." + a.scope(session).String()
}

func (a *rawAgent) envelope(id string, r wire.ExecutionRequest) *wire.Envelope {
	r.Profile = "default"
	return wire.NewEnvelope(id, a.scope(r.Session), &r, time.Now(), time.Minute)
}

// publish appends a message to one of the agent's logs, and returns its answer: under id, or with "" under its own hash.
func (a *rawAgent) publish(scope wire.Digest, message []byte, id string) *wire.Result {
	a.t.Helper()
	testfleet.Check(a.t, a.queue.Submit(testfleet.Context(a.t), scope, message, false))
	slot := queue.SlotOf(wire.MessageDigest(message))
	if id != "" {
		slot = queue.SlotOfID(id)
	}
	var state queue.State
	testfleet.Await(a.t, "a result", func() bool {
		state, _ = a.queue.Fetch(a.t.Context(), scope, slot)
		return state.Result != nil
	})
	result, err := a.Trust.OpenResult(state.Result)
	testfleet.Check(a.t, err)
	return result
}

func (a *rawAgent) send(e *wire.Envelope) *wire.Result {
	a.t.Helper()
	return a.publish(e.Scope, e.Seal(a.Signer.Key), e.ID)
}

// run returns the result of a command that must succeed.
func (a *rawAgent) run(session, command string) *client.Result {
	a.t.Helper()
	result, err := a.client.Do(testfleet.Context(a.t), client.Command(command), client.Options{Session: session})
	if err != nil || result.Status != wire.StatusCompleted || result.ExitCode != 0 {
		a.t.Fatalf("%s: %s", command, rawJSON(result))
	}
	return result
}

func (a *rawAgent) wantOutput(session, command, want string) {
	a.t.Helper()
	if got := string(a.run(session, command).Stdout); got != want {
		a.t.Errorf("%s printed %q, want %q", command, got, want)
	}
}

func (a *rawAgent) start(action client.Action, o client.Options) *client.Task {
	a.t.Helper()
	task, _, err := a.client.Start(testfleet.Context(a.t), action, o)
	testfleet.Check(a.t, err)
	return task
}

func (a *rawAgent) wantResult(task *client.Task, status wire.Status, code wire.Code) *client.Result {
	a.t.Helper()
	result, err := task.Wait(testfleet.Context(a.t))
	if result.Status != status || wire.CodeOf(err) != code {
		a.t.Fatalf("got %s, want %s with code %q", rawJSON(result), status, code)
	}
	return result
}

func rawWantRefusal(t *testing.T, result *wire.Result, code wire.Code) {
	t.Helper()
	if result.Status != wire.StatusRefused || result.Error == nil || result.Error.Code != code {
		t.Errorf("got %s with error %v, want a refusal with %s", result.Status, result.Error, code)
	}
}

func rawJSON(v any) []byte {
	text, _ := json.Marshal(v)
	return text
}
