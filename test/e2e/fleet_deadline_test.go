package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An agedRequest was signed so long ago that its start deadline is about to come.
type agedRequest struct {
	agent    *rawAgent
	envelope *wire.Envelope
}

// submitAged submits a command that may wait for so long, of which a few seconds are left.
func (a *rawAgent) submitAged(session, id, command string, wait time.Duration) agedRequest {
	a.t.Helper()
	const left = 3 * time.Second
	request := &wire.ExecutionRequest{Op: wire.OpRun, Profile: "default", Session: session, Command: command}
	e := wire.NewEnvelope(id, a.scope(session), request, time.Now().Add(left-wait), wait)
	check(a.t, a.queue.Submit(testfleet.Context(a.t), e.Scope, e.Seal(a.Signer.Key), queue.Hints{}))
	return agedRequest{a, e}
}

func (r agedRequest) want(status wire.Status, code wire.Code) {
	a := r.agent
	a.t.Helper()
	var state queue.State
	testfleet.Await(a.t, "the result of "+r.envelope.ID, func() bool {
		state, _ = a.queue.Fetch(a.t.Context(), r.envelope.Scope, queue.SlotOfID(r.envelope.ID))
		return state.Result != nil
	})
	result, err := a.Trust.OpenResult(state.Result)
	check(a.t, err)
	if result.Status != status || result.Error != nil && result.Error.Code != code {
		a.t.Fatalf("%s got %s with %v, want %s with %q", r.envelope.ID, result.Status, result.Error, status, code)
	}
}

func TestStartDeadline_TheDefaultIsNotUsedUpBehindTheSessionsOwnWork(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	w := fleetStartNode(t, fleet, fleetPlainConfig)
	ada, o := rawConnect(t, fleet, fleet.Agent("ada")), client.Options{Session: "s"}
	ada.run("s", "echo precious > data")
	long := ada.start(client.Command("sleep 600"), o)
	backUp := ada.submitAged("s", "back-up", "cp data copy", wire.DefaultStartDeadline)
	batchLine := ada.submitAged("s", "line", "cp data second", wire.DefaultStartDeadline+2*time.Hour)
	explicit := ada.submitAged("s", "explicit", "rm copy", 5*time.Minute)
	remove := ada.start(client.Command("rm data"), o)
	explicit.want(wire.StatusRefused, wire.CodeExpired)

	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		w.Signal(signal)
		w.Start(fleetPlainConfig)
	}
	check(t, long.Cancel(testfleet.Context(t)))
	backUp.want(wire.StatusCompleted, "")
	batchLine.want(wire.StatusCompleted, "")
	ada.wantResult(remove, wire.StatusCompleted, "")
	ada.wantOutput("s", "cat copy second", "precious\nprecious\n")
}

func TestStartDeadline_TenMinutesThatWereAskedForAreNotTheDefault(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	fleetStartNode(t, fleet, fleetPlainConfig)
	ada, insider := rawConnect(t, fleet, fleet.Agent("ada")), rawNATS(t, fleet, fleet.Worker)
	requests, err := insider.SubscribeSync("sy.bell.>")
	check(t, err)
	check(t, insider.Flush())
	for within, want := range map[time.Duration]bool{0: true, 10 * time.Minute: false, 70 * time.Minute: false, time.Hour: false} {
		ada.wantResult(ada.start(client.Command("true"), client.Options{StartWithin: within}), wire.StatusCompleted, "")
		m, err := requests.NextMsg(testfleet.Timeout)
		check(t, err)
		e, err := wire.OpenEnvelope(m.Data)
		check(t, err)
		wantEqual(t, "whether "+within.String()+" is the default", (e.Deadline.Time().Sub(e.Issued.Time())-10*time.Minute)%time.Hour == 0, want)
	}
}

func TestStartDeadline_WhatWaitedBehindAnExpiredRequestDoesNotRun(t *testing.T) {
	t.Parallel()
	for name, expire := range map[string]func(t *testing.T, fleet *testfleet.Fleet, ada *rawAgent) *client.Task{
		"the fleet has no room": func(t *testing.T, fleet *testfleet.Fleet, ada *rawAgent) *client.Task {
			fleetStartNode(t, fleet, "worker: {concurrency: 1}\n"+fleetPlainConfig)
			ada.run("s", "echo precious > data")
			defer fleetRunning(ada, client.Command("echo up; cat"), client.Options{Session: "other"})("")
			backUp := ada.submitAged("s", "back-up", "cp data copy", wire.DefaultStartDeadline)
			defer backUp.want(wire.StatusRefused, wire.CodeExpired)
			return ada.start(client.Command("rm data"), client.Options{Session: "s"})
		},
		"its node is down": func(t *testing.T, fleet *testfleet.Fleet, ada *rawAgent) *client.Task {
			w := fleetStartNode(t, fleet, fleetPlainConfig)
			ada.run("s", "echo precious > data")
			fleetStartNode(t, fleet, fleetPlainConfig)
			w.Signal(syscall.SIGTERM)
			defer w.Start(fleetPlainConfig)
			backUp := ada.submitAged("s", "back-up", "cp data copy", wire.DefaultStartDeadline)
			defer backUp.want(wire.StatusRefused, wire.CodeSessionUnavailable)
			return ada.start(client.Command("rm data"), client.Options{Session: "s"})
		},
		"no worker runs": func(t *testing.T, fleet *testfleet.Fleet, ada *rawAgent) *client.Task {
			w := fleetStartNode(t, fleet, fleetPlainConfig)
			ada.run("s", "echo precious > data")
			w.Signal(syscall.SIGSTOP)
			backUp := ada.submitAged("s", "back-up", "cp data copy", wire.DefaultStartDeadline)
			remove := ada.start(client.Command("rm data"), client.Options{Session: "s"})
			w.Signal(syscall.SIGKILL)
			if time.Now().After(backUp.envelope.Deadline.Time()) {
				t.Skip("the machine stalled, so the removal may not have been sent before the back-up expired")
			}
			time.Sleep(time.Until(backUp.envelope.Deadline.Time()))
			sentSince := ada.envelope("since", wire.ExecutionRequest{Op: wire.OpRun, Session: "s", Command: "true"})
			check(t, ada.queue.Submit(testfleet.Context(t), sentSince.Scope, sentSince.Seal(ada.Signer.Key), queue.Hints{}))
			w.Start(fleetPlainConfig)
			backUp.want(wire.StatusRefused, wire.CodeExpired)
			agedRequest{ada, sentSince}.want(wire.StatusCompleted, "")
			return remove
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fleet := testfleet.Start(t)
			ada := rawConnect(t, fleet, fleet.Agent("ada"))
			ada.wantResult(expire(t, fleet, ada), wire.StatusRefused, wire.CodeExpired)
			ada.wantOutput("s", "cat data", "precious\n")
		})
	}
}
