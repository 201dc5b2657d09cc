package e2e

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const fleetPlainConfig = "profiles: {default: {}}\n"

func TestBadRequestsAreRefusedRunNothingAndHarmNoOther(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	node := fleetStartNode(t, fleet, fleetPlainConfig)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	key := ada.Signer.Key

	// Each makes a message from a good envelope, and says whether that is still authentic.
	cases := []struct {
		name      string
		code      wire.Code
		authentic bool
		spoil     func(e *wire.Envelope) []byte
	}{
		{"unsigned", wire.CodeUnauthenticated, false, func(e *wire.Envelope) []byte {
			m := e.Seal(key)
			return m[:len(m)-ed25519.SignatureSize]
		}},
		{"altered", wire.CodeUnauthenticated, false, func(e *wire.Envelope) []byte {
			return bytes.Replace(e.Seal(key), []byte("echo bad"), []byte("echo BAD"), 1)
		}},
		{"unknown key", wire.CodeUnauthenticated, false, func(e *wire.Envelope) []byte { return e.Seal(wire.GenerateKey()) }},
		{"a worker's key", wire.CodeUnauthenticated, false, func(e *wire.Envelope) []byte { return e.Seal(fleet.Worker.Signer.Key) }},
		{"oversized", wire.CodeTooLarge, false, func(e *wire.Envelope) []byte {
			e.Body = make([]byte, wire.MaxMessageBytes)
			return e.Seal(key)
		}},
		{"empty", wire.CodeInvalidRequest, false, func(*wire.Envelope) []byte { return nil }},
		{"eight bytes that claim 4 GiB", wire.CodeInvalidRequest, false, func(*wire.Envelope) []byte {
			return append([]byte{0x81, 0xa1, 'b', 0xc6, 0xff, 0xff, 0xff, 0xff}, make([]byte, ed25519.SignatureSize)...)
		}},
		{"a body nested without end", wire.CodeInvalidRequest, false, func(e *wire.Envelope) []byte {
			e.Body = bytes.Repeat([]byte{0x91}, 800<<10)
			return e.Seal(key)
		}},
		{"an unknown field", wire.CodeInvalidRequest, true, func(e *wire.Envelope) []byte {
			e.Body = append(e.Body, "\xa4sudo\xc3"...)
			e.Body[0]++
			return e.Seal(key)
		}},
		{"expired", wire.CodeExpired, true, func(e *wire.Envelope) []byte {
			e.Deadline = wire.InstantOf(time.Now().Add(-time.Second))
			return e.Seal(key)
		}},
		{"a protocol of the future", wire.CodeUnsupportedProtocol, true, func(e *wire.Envelope) []byte {
			e.Protocol = 99
			return e.Seal(key)
		}},
	}
	try := func(session string) {
		for _, c := range cases {
			e := ada.envelope(c.name, wire.ExecutionRequest{Op: wire.OpRun, Session: session, Command: "echo bad >> tally"})
			id := ""
			if c.authentic {
				id = e.ID
			}
			t.Run(session+"/"+c.name, func(t *testing.T) { rawWantRefusal(t, ada.publish(e.Scope, c.spoil(e), id), c.code) })
		}
	}
	try("new")
	if got := node.Sandboxes(); len(got) != 0 {
		t.Errorf("refused requests made the sandboxes %v", got)
	}
	ada.run("busy", "touch tally")
	try("busy")

	// A forgery has not taken the id that it named.
	good := ada.send(ada.envelope("altered", wire.ExecutionRequest{Op: wire.OpRun, Session: "busy", Command: "echo good >> tally"}))
	if good.Status != wire.StatusCompleted {
		t.Errorf("the real request got %s with %v", good.Status, good.Error)
	}
	ada.wantOutput("busy", "cat tally", "good\n")
	if got := node.Count("denied"); got != 0 {
		t.Errorf("%d of these were audited as denials, want none", got)
	}
}

func TestPublishersHeadersCannotPoseAsTheServers(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	fleetStartNode(t, fleet, fleetPlainConfig)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	ada.run("owned", "true")
	for _, session := range []string{"owned", "unowned"} {
		for _, header := range []nats.Header{
			{"Status": {"409"}, "Description": {"Consumer Deleted"}},
			{"Status": {"503"}},
			{"Nats-Sequence": {"999999"}, "Nats-Last-Sequence": {"0"}},
		} {
			_, err := ada.nats.RequestMsg(&nats.Msg{Subject: "sy.req." + ada.place(session), Header: header}, testfleet.Timeout)
			testfleet.Check(t, err)
		}
		ada.wantOutput(session, "echo fine", "fine\n")
	}
	_, err := ada.nats.Request("sy.req.acme.ada.not-a-scope", []byte("junk"), testfleet.Timeout)
	testfleet.Check(t, err)
	ada.wantOutput("another", "echo fine", "fine\n")
}

func TestReplayGetsTheFirstResultAndRunsNothing(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	node := fleetStartNode(t, fleet, fleetPlainConfig)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	e := ada.envelope("once", wire.ExecutionRequest{Op: wire.OpRun, Session: "s", Command: "echo x >> tally; date +%N"})
	first, second := ada.send(e), ada.send(e)
	if first.Status != wire.StatusCompleted || first.Request != e.Hash() || !bytes.Equal(rawJSON(first), rawJSON(second)) {
		t.Errorf("got %s and then %s, want the same receipt twice", rawJSON(first), rawJSON(second))
	}
	ada.wantOutput("s", "cat tally", "x\n")

	// Nor does it run once its result has been purged, while its deadline is still ahead.
	ada.wantResult(ada.start(client.Destroy(client.DestroyOptions{Purge: true}), client.Options{Session: "s"}), wire.StatusCompleted, "")
	rawWantRefusal(t, ada.send(e), wire.CodeExpired)
	if got := node.Sandboxes(); len(got) != 0 {
		t.Errorf("the replay made the sandboxes %v", got)
	}
}

func TestForgedPolicyGainsNothing(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	node := fleetStartNode(t, fleet, "profiles: {default: {policy: {timeout: 1s, languages: []}}}\n")
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	const session, hour = "a-private-name", 3600_000
	wide := &wire.Policy{Timeout: hour, Languages: &[]string{"python"}, PackageInstall: &wire.InstallPolicy{Ecosystems: []string{"python"}}}

	install := ada.envelope("install", wire.ExecutionRequest{Op: wire.OpInstall, Session: session, Policy: wide, Packages: []string{"a-private-package"}})
	code := ada.envelope("code", wire.ExecutionRequest{Op: wire.OpCode, Session: session, Policy: wide, Language: "python", Code: "a_private_line"})
	for _, e := range []*wire.Envelope{install, code, install} {
		rawWantRefusal(t, ada.send(e), wire.CodePermissionDenied)
	}
	if got := node.Sandboxes(); len(got) != 0 {
		t.Errorf("denied requests made the sandboxes %v", got)
	}
	slow := ada.send(ada.envelope("slow", wire.ExecutionRequest{Op: wire.OpRun, Session: session, Policy: wide, Timeout: hour, Command: "sleep 600"}))
	if slow.Status != wire.StatusTimedOut {
		t.Errorf("a job with a longer timeout than its profile's ended %s, want timed_out", slow.Status)
	}

	log := node.Log()
	if got := node.Count("denied"); got != 2 || strings.Contains(log, "private") {
		t.Errorf("want two denials, and no code, spec or session name; got %d", got)
	}
	for _, field := range []string{`"level":"warn"`, `"operation":"install"`, `"profile":"default"`, `"agent":"ada"`, wire.SessionDigest(session)} {
		if !strings.Contains(log, field) {
			t.Errorf("the audit lacks %s", field)
		}
	}
}

func TestAnotherAgentsScopeGainsNothing(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	node := fleetStartNode(t, fleet, fleetPlainConfig)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	secret := ada.run("s", "echo mine | tee file")

	for _, m := range []testfleet.Member{
		fleet.Agent("eve"),
		fleet.Register(wire.GenerateKey(), wire.KeyRecord{Tenant: testfleet.OtherTenant, Name: "ada"}),
	} {
		eve := rawConnect(t, fleet, m)
		for _, r := range []wire.ExecutionRequest{
			{Op: wire.OpRun, Session: "s", Command: "echo theirs > file"},
			{Op: wire.OpCancel, Session: "s", Target: secret.ID},
			{Op: wire.OpDestroy, Session: "s"},
		} {
			e := eve.envelope("forged", r)
			e.Scope = ada.scope("s")
			for _, log := range []wire.Digest{ada.scope("s"), eve.scope("s")} {
				rawWantRefusal(t, eve.publish(log, e.Seal(eve.Signer.Key), ""), wire.CodeUnauthenticated)
			}
		}
		// Ada's own signed request is no good in another's log.
		stolen := ada.envelope("stolen", wire.ExecutionRequest{Op: wire.OpRun, Session: "s", Command: "cat file"})
		rawWantRefusal(t, eve.publish(stolen.Scope, stolen.Seal(ada.Signer.Key), ""), wire.CodeUnauthenticated)

		slot := "." + queue.SlotOfID(secret.ID).String()
		for _, subject := range []string{
			"sy.req." + ada.place("s"), "sy.state." + ada.place("s") + slot, "$JS.API.DIRECT.GET.SY_STATE_acme.sy.state." + ada.place("s") + slot,
			"$JS.API.STREAM.MSG.GET.SY_REQUESTS_acme", "sy.ctl.key.x",
		} {
			nc := rawNATS(t, fleet, m)
			testfleet.Check(t, errors.Join(nc.Publish(subject, nil), nc.Flush()))
			if err := nc.LastError(); !errors.Is(err, nats.ErrPermissionViolation) {
				t.Errorf("publishing to %s gave %v, want a permissions violation", subject, err)
			}
		}
		sub, err := eve.nats.SubscribeSync("sy.event." + ada.place("s") + ".*")
		testfleet.Check(t, err)
		if _, err := sub.NextMsg(testfleet.Timeout); !errors.Is(err, nats.ErrPermissionViolation) {
			t.Errorf("subscribing to another's results gave %v, want a permissions violation", err)
		}
	}
	ada.wantOutput("s", "cat file", "mine\n")
	if got := node.Sandboxes(); len(got) != 1 {
		t.Errorf("there are %d sandboxes, want only Ada's", len(got))
	}
}

func TestKeyIsConfinedToItsProfilesAndToNoUser(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	node := fleetStartNode(t, fleet, "profiles: {default: {}, small: {}}\n")
	ada := rawConnect(t, fleet, fleet.Register(wire.GenerateKey(), wire.KeyRecord{Tenant: testfleet.Tenant, Name: "ada", Profiles: []string{"small"}}))
	for _, r := range []*wire.ExecutionRequest{
		{Op: wire.OpRun, Profile: "default", Session: "s", Command: "true"},
		{Op: wire.OpRun, Profile: "small", Session: "s", User: "bob", Command: "true"},
	} {
		scope := r.Heading().Address(ada.Record, "id").Scope(wire.PerSession)
		message := wire.NewEnvelope("id", scope, r, time.Now(), time.Minute).Seal(ada.Signer.Key)
		rawWantRefusal(t, ada.publish(scope, message, ""), wire.CodePermissionDenied)
	}
	ada.wantOutput("s", "echo in its own profile", "in its own profile\n")
	if got := node.Count("denied"); got != 2 {
		t.Errorf("%d denials were audited, want 2", got)
	}
}

func TestClientRefusesATamperedResult(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	fleetStartNode(t, fleet, fleetPlainConfig)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	insider := rawNATS(t, fleet, fleet.Worker) // can write the stream, as whoever runs NATS can
	stored := func(r *client.Result) []byte {
		state, err := ada.queue.Fetch(t.Context(), ada.scope("s"), queue.SlotOfID(r.ID))
		testfleet.Check(t, err)
		return state.Result
	}
	other := stored(ada.run("s", "echo other"))

	for name, tamper := range map[string]func(sealed []byte) []byte{
		"altered":           func(sealed []byte) []byte { return bytes.Replace(sealed, []byte("honest"), []byte("forged"), 1) },
		"another request's": func([]byte) []byte { return other },
		"signed by an agent": func(sealed []byte) []byte {
			result, err := ada.Trust.OpenResult(sealed)
			testfleet.Check(t, err)
			return result.Seal(ada.Signer)
		},
	} {
		first := ada.run("s", "echo honest")
		_, err := insider.Request("sy.state."+ada.place("s")+"."+queue.SlotOfID(first.ID).String(), tamper(stored(first)), testfleet.Timeout)
		testfleet.Check(t, err)
		task, err := ada.client.Task(first.Task, nil, nil)
		testfleet.Check(t, err)
		if result := ada.wantResult(task, wire.StatusFailed, wire.CodeUnauthenticated); len(result.Stdout) > 0 {
			t.Errorf("%s: the client passed on the output %q", name, result.Stdout)
		}
	}
}
