package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestReadOnlyOperatorLooksAndIsRefusedTheRest(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, binDir, 3)
	node := c.NewWorker().Start(fleetPlainConfig)
	agent := &rawAgent{t: t, client: c.Client()}
	for i := range 12 { // enough for the records to be read in batches
		agent.run(fmt.Sprint("other", i), "true")
	}
	task := agent.start(client.Command("sleep 1000"), client.Options{Session: "seen", Background: true}).Handle()
	reader := c.AddOperator("viewer", "--read-only")
	for line, want := range map[string]string{
		"status --check": "nats-2", "jobs": task, "sessions list": "seen", "sessions destroy --all --dry-run": "seen",
		"keys list": "active", "tenants list": "default", "workers list": node.ID(), "operators list": "read-only",
		"audit": "exit 0", "audit --since 1h": "exit 0", "retention": "results", "approvals --json": "[]",
	} {
		runAs(t, reader, "yardctl", strings.Fields(line)...).WantStatus(0).WantInStdout(want)
	}
	// The owner is asked when the session was last used, and one that cannot be asked counts as at work.
	lastUsed := func(credentials string) time.Time {
		return parse[[]struct {
			LastUsed time.Time `json:"last_used"`
		}](t, runAs(t, credentials, "yardctl", "sessions", "list", "--session", "seen", "--json").Stdout)[0].LastUsed
	}
	c.Yardctl("cancel", task).WantStatus(0)
	testfleet.Await(t, "both operators to see the same last use", func() bool { return lastUsed(reader).Equal(lastUsed(c.Operator())) })

	out := filepath.Join(t.TempDir(), "out")
	for _, line := range []string{
		"tenants add other", "tenants set default --running 1", "tenants remove default", "tenants purge default --older-than 2d",
		"keys add --tenant default --agent a --out " + out, "keys rotate --key 0 --out " + out, "keys retire --key 0", "keys revoke --key 0",
		"operators add x --root-secret " + c.RootSecret() + " --out " + out, "workers add x --root-secret " + c.RootSecret() + " --out " + out,
		"drain " + node.ID(), "undrain " + node.ID(), "cancel " + task, "sessions destroy --all", "retention --audit 400d",
		"workers revoke default", "operators revoke operator --root-secret " + c.RootSecret(), "sessions mend",
		"backup " + out, "restore " + out, "repoint " + c.Agent(), "approve x", "reject x", "revoke x",
	} {
		runAs(t, reader, "yardctl", strings.Fields(line)...).WantStatus(1).WantInStderr("read-only operator")
	}
	runAs(t, reader, "submit", "run", "--", "true").WantStatus(125).WantInStderr("unauthenticated")

	c.Yardctl("operators", "revoke", "viewer", "--root-secret", c.RootSecret()).WantStatus(0)
	runAs(t, reader, "yardctl", "status").WantStatus(1).WantInStderr("NATS refuses")
	agent.run("seen", "echo the tenants are still served")
}

func TestReadOnlyOperatorChangesNothingWithRawCalls(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	rig.NewWorker(t, binDir, fleet.Worker.Path).Start(fleetPlainConfig)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	ada.run("s", "echo kept > file")
	path := filepath.Join(t.TempDir(), "reader")
	runAs(t, fleet.Operator.Path, "yardctl", "operators", "add", "viewer", "--read-only", "--root-secret", fleet.RootSecret, "--out", path).WantStatus(0)
	reader, err := creds.Load(path, wire.RoleReader)
	check(t, err)
	fields := parse[map[string]any](t, readFile(t, path))
	delete(fields, "revoked")
	wantEqual(t, "what the file holds", slices.Sorted(maps.Keys(fields)), []string{"format", "key_record", "nats_jwt", "nats_seed", "role", "root_key", "signing_seed", "urls"})
	if _, err := authority.NewIssuer(reader); err == nil {
		t.Error("the reader's file can sign accounts")
	}

	// All that reaches the fleet's account is overheard.
	const mark = "by-the-reader"
	inside := rawNATS(t, fleet, fleet.Operator)
	overheard, err := inside.SubscribeSync(">")
	check(t, err)
	check(t, inside.Flush())
	js, err := jetstream.New(inside)
	check(t, err)
	before := describeStreams(t, js)

	nc, err := nats.Connect(fleet.URL, nats.UserJWTAndSeed(reader.NATSJWT, reader.NATSSeed), nats.CustomInboxPrefix("_INBOX.reader.viewer"),
		nats.PermissionErrOnSubscribe(true), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	check(t, err)
	defer nc.Close()
	destroy := ada.envelope("forged", wire.ExecutionRequest{Op: wire.OpDestroy, Session: "s"})
	signed := destroy.Seal(reader.Signer.Key)
	writes := []string{
		"sy.req." + ada.place("s"), "sy.query." + ada.place("s"), "sy.state." + ada.place("s") + "." + mark, "sy.event." + ada.place("s") + "." + mark,
		"sy.ctl.key." + mark, "sy.ctl.order.drain." + mark, "sy.audit.acme." + mark, "sy.ext.entry.acme." + mark, "sy.offer." + mark,
		"sy.servers.accounts", "$SYS.REQ.CLAIMS.UPDATE",
	}
	for _, prefix := range []string{"$JS.API.", "sy.js."} {
		for _, call := range []string{
			"STREAM.CREATE." + mark, "STREAM.UPDATE.SY_AUDIT", "STREAM.DELETE.SY_AUDIT", "STREAM.PURGE.SY_STATE_acme", "STREAM.MSG.DELETE.SY_STATE_acme",
			"STREAM.SNAPSHOT.SY_CONTROL", "STREAM.RESTORE." + mark, "CONSUMER.CREATE.SY_AUDIT." + mark, "CONSUMER.DELETE.SY_REQUESTS_acme.dispatch",
			"CONSUMER.MSG.NEXT.SY_REQUESTS_acme.dispatch",
		} {
			writes = append(writes, prefix+call)
		}
	}
	body, err := json.Marshal(map[string]any{"name": mark, "seq": 1, "deliver_subject": "sy.audit.acme." + mark})
	check(t, err)
	reads := map[string]string{
		"sy.js.STREAM.LIST": "", "sy.js.STREAM.INFO.SY_CONTROL": "", "sy.js.CONSUMER.INFO.SY_REQUESTS_acme.dispatch": "",
		"sy.js.STREAM.MSG.GET.SY_REQUESTS_acme": `{"last_by_subj":"sy.req.>"}`, "sy.js.DIRECT.GET.SY_STATE_acme": `{"seq":1,"batch":5}`,
		"sy.servers.disks": "", "sy.servers.health": "", "sy.catalog": "\x80", "sy.idle." + ada.place("s"): "",
	}
	for _, subject := range writes {
		check(t, nc.PublishRequest(subject, nc.NewInbox(), body))
		check(t, nc.Publish(subject, signed))
		for read, query := range reads { // the answer is to land on the subject
			check(t, nc.PublishRequest(read, subject, []byte(query)))
		}
		check(t, nc.PublishMsg(&nats.Msg{Subject: "sy.catalog", Header: nats.Header{"Nats-Trace-Dest": {subject}}}))
	}
	for read, query := range reads { // which also waits for the earlier ones
		_, err := nc.Request(read, []byte(query), testfleet.Timeout)
		if err != nil && (!errors.Is(err, nats.ErrNoResponders) || !strings.HasPrefix(read, "sy.idle")) { // the session may have no owner by now
			t.Errorf("%s: %v", read, err)
		}
	}
	for _, subject := range []string{">", "sy.bell.>", "_INBOX.>", "_INBOX.reader.other.>"} {
		sub, err := nc.SubscribeSync(subject)
		check(t, err)
		if _, err := sub.NextMsg(testfleet.Timeout); !errors.Is(err, nats.ErrPermissionViolation) {
			t.Errorf("listening to %s gave %v, want a refusal", subject, err)
		}
	}

	check(t, inside.Publish("end", nil))
	reached := 0
	for m, err := overheard.NextMsg(testfleet.Timeout); m == nil || m.Subject != "end"; m, err = overheard.NextMsg(testfleet.Timeout) {
		check(t, err)
		if m.Subject == "sy.catalog" {
			reached++
		}
		workersPull := strings.Contains(m.Subject, "MSG.NEXT") && bytes.HasPrefix(m.Data, []byte(`{"batch"`))
		if slices.Contains(writes, m.Subject) && !workersPull {
			t.Errorf("%s reached the fleet's account", m.Subject)
		}
	}
	if reached == 0 {
		t.Error("not even the reader's questions were overheard")
	}
	wantEqual(t, "the streams", describeStreams(t, js), before)

	// Its signature counts for nothing, even if another carries the message.
	rawWantRefusal(t, ada.publish(destroy.Scope, signed, ""), wire.CodeUnauthenticated)
	agentKey := wire.KeyRecord{Key: wire.GenerateKey().Public(), Role: wire.RoleAgent, Tenant: "acme", Name: "ada", Version: 1, Issuer: reader.Signer.Record}
	if _, err := reader.Trust.OpenKeyRecord(agentKey.Seal(reader.Signer.Key), wire.RoleAgent); err == nil {
		t.Error("an agent's key that the reader signed verifies")
	}
	if _, err := reader.Trust.OpenResult((&wire.Result{Status: wire.StatusCompleted}).Seal(reader.Signer)); err == nil {
		t.Error("a result that the reader signed verifies")
	}
	conn := fleet.Dial(testfleet.Member{Credentials: reader})
	if err := conn.Nodes().Drain(testfleet.Context(t), "node", true); !errors.Is(err, queue.ErrReadOnly) {
		t.Errorf("a write through the queue gave %v, want it refused", err)
	}
	ada.wantOutput("s", "cat file", "kept\n")
}

// describeStreams gives each stream's consumers, and for those that an idle worker leaves alone, its messages.
func describeStreams(t *testing.T, js jetstream.JetStream) map[string][3]uint64 {
	t.Helper()
	streams := map[string][3]uint64{}
	list := js.ListStreams(testfleet.Context(t))
	for info := range list.Info() {
		state := info.State
		if name := info.Config.Name; name == "SY_CONTROL" || name == "SY_AUDIT" {
			state.Msgs, state.LastSeq = 0, 0
		}
		streams[info.Config.Name] = [3]uint64{uint64(state.Consumers), state.Msgs, state.LastSeq}
	}
	check(t, list.Err())
	return streams
}
