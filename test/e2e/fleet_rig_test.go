package e2e

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func fleetStartNode(t *testing.T, fleet *testfleet.Fleet, config string) *rig.Worker {
	t.Helper()
	return rig.NewWorker(t, raceDir, fleet.Worker.Path).Start(config)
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
	testfleet.Check(a.t, a.queue.Submit(testfleet.Context(a.t), scope, message, queue.Hints{}))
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
