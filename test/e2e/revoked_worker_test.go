package e2e

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestRevokedWorker_IsShutOutForgesNothingAndLosesNoJob(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	ctl := func(args ...string) providertest.Outcome { return runAs(t, fleet.Operator.Path, "yardctl", args...) }
	stolen := fleet.AddWorker("stolen")
	victim := rig.NewWorker(t, raceDir, stolen.Path).Start(fleetPlainConfig)
	agent := rawConnect(t, fleet, fleet.Agent("ada"))
	earlier := agent.run("kept", "echo earlier | tee file")
	agent.run("forged", "true")
	running := agent.start(client.Command("read line; echo $line"), client.Options{Session: "kept", Background: true})
	testfleet.Await(t, "the job to run", func() bool {
		state, _ := agent.queue.Fetch(t.Context(), agent.scope("kept"), queue.SlotOfID(lastEnvelope(t, fleet, agent, "kept").ID))
		return state.Claim != nil
	})
	agent.run("kept", "true")
	peer := fleetStartNode(t, fleet, fleetPlainConfig)
	thief := rawNATS(t, fleet, stolen)

	ctl("workers", "revoke", "nobody").WantStatus(1).WantInStderr("no key has the name")
	ctl("workers", "revoke", "stolen").WantStatus(0).WantInStderr(victim.ID(), "workers add")
	wantEqual(t, "the worker's exit status", victim.AwaitExit(), 1)
	wantContains(t, victim.Log(), "key is revoked")
	ctl("workers", "revoke", "stolen").WantStatus(0)
	ctl("workers", "list").WantInStdout("revoked")

	// Its credentials reach nothing, and make no user that does.
	testfleet.Await(t, "NATS to drop the thief", func() bool { return !thief.IsConnected() })
	own, err := nkeys.FromSeed([]byte(stolen.NATSSeed))
	check(t, err)
	account, err := nkeys.CreateAccount()
	check(t, err)
	claims, err := jwt.DecodeUserClaims(stolen.NATSJWT)
	check(t, err)
	claims.IssuerAccount = claims.Issuer
	minted, err := claims.Encode(account)
	check(t, err)
	for _, user := range []string{stolen.NATSJWT, minted} {
		nc, err := nats.Connect(fleet.URL, nats.UserJWT(func() (string, error) { return user, nil }, own.Sign))
		if !errors.Is(err, nats.ErrAuthorization) {
			nc.Close()
			t.Fatalf("connecting with a revoked worker's user: %v", err)
		}
	}

	// What it signed before is still read, by a client that was running and by a new one.
	task, err := agent.client.Task(earlier.Task, nil, nil)
	check(t, err)
	wantEqual(t, "the earlier result", string(agent.wantResult(task, wire.StatusCompleted, "").Stdout), "earlier\n")
	runAs(t, agent.Path, "submit", "result", earlier.Task).Want(0, "earlier\n")

	// What it signs now counts for nothing, whoever delivers it. The session's node is down, so its requests wait.
	courier := rawNATS(t, fleet, fleet.Operator)
	js, err := jetstream.New(courier)
	check(t, err)
	forge := func(signer wire.Signer) (task *client.Task, subject string, result []byte) {
		task = agent.start(client.Command("true"), client.Options{Session: "forged", Detach: true})
		e := lastEnvelope(t, fleet, agent, "forged")
		result = (&wire.Result{Scope: e.Scope, ID: e.ID, Request: e.Hash(), Status: wire.StatusCompleted, ExitCode: 7}).Seal(signer)
		return task, agent.place("forged") + "." + queue.SlotOfID(e.ID).String(), result
	}
	task, subject, result := forge(stolen.Signer)
	backdated := nats.Header{nats.JSTimeStamp: {"2001-01-01T00:00:00Z"}}
	_, err = js.PublishMsg(testfleet.Context(t), &nats.Msg{Subject: "sy.state." + subject, Header: backdated, Data: result})
	check(t, err)
	agent.wantResult(task, wire.StatusFailed, wire.CodeUnauthenticated)
	runAs(t, agent.Path, "submit", "result", task.Handle()).WantStatus(125).WantInStderr("unauthenticated", "revoked")

	forged := task.Handle()

	// Of two events for one request, the second is a live key's.
	task, subject, result = forge(stolen.Signer)
	e := lastEnvelope(t, fleet, agent, "forged")
	honest := (&wire.Result{Scope: e.Scope, ID: e.ID, Request: e.Hash(), Status: wire.StatusCompleted, ExitCode: 8}).Seal(fleet.Worker.Signer)
	sending, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		for sent := 0; sending.Err() == nil; sent++ {
			_ = courier.Publish("sy.event."+subject, result)
			if sent > 20 {
				_ = courier.Publish("sy.event."+subject, honest)
			}
			time.Sleep(10 * time.Millisecond)
		}
	}()
	wantEqual(t, "the exit code that was believed", agent.wantResult(task, wire.StatusCompleted, "").ExitCode, 8)
	stop()

	advert := (&wire.Advert{Node: "impostor", Protocol: wire.NewestProtocol, Profiles: []wire.Profile{{Name: "trap"}}}).Seal(stolen.Signer)
	_, err = js.Publish(testfleet.Context(t), "sy.ctl.worker.impostor", wire.Marshal(map[string][]byte{"advert": advert}))
	check(t, err)
	profiles, _, err := agent.client.Profiles(testfleet.Context(t))
	check(t, err)
	wantEqual(t, "the profiles that agents hear of", len(profiles), 1)

	// An agent finds the revocation also while no worker runs.
	peer.Signal(syscall.SIGTERM)
	runAs(t, agent.Path, "submit", "result", forged).WantStatus(125).WantInStderr("unauthenticated", "revoked")

	// With a new file the node goes on where it was.
	victim.UseCredentials(fleet.AddWorker("stolen").Path)
	victim.Start(fleetPlainConfig)
	check(t, running.Write(testfleet.Context(t), []byte("fed\n")))
	wantEqual(t, "the job that ran through it", string(agent.wantResult(running, wire.StatusCompleted, "").Stdout), "fed\n")
	agent.wantOutput("kept", "cat file", "earlier\n")
}

// lastEnvelope returns the newest request in one of an agent's logs.
func lastEnvelope(t *testing.T, fleet *testfleet.Fleet, agent *rawAgent, session string) *wire.Envelope {
	t.Helper()
	nc := rawNATS(t, fleet, fleet.Operator)
	defer nc.Close()
	e, err := wire.OpenEnvelope(lastMessage(t, nc, "SY_REQUESTS_"+testfleet.Tenant, "sy.req."+agent.place(session)).Data)
	check(t, err)
	return e
}

func lastMessage(t *testing.T, nc *nats.Conn, stream, subject string) *jetstream.RawStreamMsg {
	t.Helper()
	js, err := jetstream.New(nc)
	check(t, err)
	s, err := js.Stream(testfleet.Context(t), stream)
	check(t, err)
	m, err := s.GetLastMsgForSubject(testfleet.Context(t), subject)
	check(t, err)
	return m
}

func TestRevocation_ThatWasLeftHalfDoneIsAProblemUntilItIsRepeated(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	ctl := func(args ...string) providertest.Outcome { return runAs(t, fleet.Operator.Path, "yardctl", args...) }
	fleetStartNode(t, fleet, fleetPlainConfig)
	old := *fleet.AddWorker("gpu").Record
	old.Revoked, old.Version = true, old.Version+1
	check(t, fleet.Admin.Directory().PutKey(testfleet.Context(t), fleet.Root.Seal(old)))
	successor := fleet.AddWorker("gpu")

	ctl("status", "--check").WantStatus(1).WantInStdout("yardctl workers revoke gpu")
	ctl("workers", "revoke", "gpu").Want(0, "revoked "+old.Key.String()+"\n")
	ctl("status", "--check").WantStatus(0)
	fleet.Dial(successor)
}
