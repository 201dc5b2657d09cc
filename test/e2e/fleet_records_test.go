package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

// A recordsRig is a fleet whose profile may reach one host, and full access to its control stream.
type recordsRig struct {
	*rawAgent
	cluster     *rig.Cluster
	worker      *rig.Worker
	config, url string
}

func newRecordsRig(t *testing.T) *recordsRig {
	t.Helper()
	ca := testregistry.NewCA(t)
	host := ca.Serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	r := &recordsRig{cluster: rig.NewCluster(t, binDir, 1), url: host.URL, config: fmt.Sprintf(
		"profiles: {default: {policy: {network_egress: allowlist, network_allow: [%q], network_allow_private: [127.0.0.1/32]}}}\n", host.Host)}
	r.worker = r.cluster.NewWorker().Start(r.config)
	r.rawAgent = &rawAgent{t: t, client: r.cluster.Client()}
	return r
}

func (r *recordsRig) do(session string, action client.Action, code wire.Code) {
	r.t.Helper()
	if result, err := r.client.Do(testfleet.Context(r.t), action, client.Options{Session: session}); wire.CodeOf(err) != code {
		r.t.Fatalf("in %s got %s, want the code %q", session, rawJSON(result), code)
	}
}

// narrow makes a sandbox with no network, and a file that has its name.
func (r *recordsRig) narrow(session string) {
	r.t.Helper()
	r.do(session, client.Create(narrowedTerms, time.Hour), "")
	r.run(session, "touch "+session)
}

// wantState checks a session's files, and whether the broker lets it through to the host.
func (r *recordsRig) wantState(session, want string) {
	r.t.Helper()
	probe := `exec 3<>/dev/tcp/127.0.0.1/${HTTPS_PROXY##*:}; printf "CONNECT $0 HTTP/1.1\r\nHost: $0\r\n\r\n" >&3; read _ status _ <&3; echo $status`
	r.wantOutput(session, fmt.Sprintf("echo $(ls) $(bash -c '%s' %s)", probe, strings.TrimPrefix(r.url, "https://")), want+"\n")
}

func (r *recordsRig) control() (jetstream.JetStream, jetstream.Stream) {
	r.t.Helper()
	js, err := jetstream.New(r.cluster.NATS())
	check(r.t, err)
	stream, err := js.Stream(testfleet.Context(r.t), "SY_CONTROL")
	check(r.t, err)
	return js, stream
}

func (*recordsRig) subject(session string) string {
	return "sy.ctl.session.default.agent." + wire.Address{Tenant: "default", Agent: "agent", Profile: "default", Session: session}.Scope(wire.PerSession).String()
}

func (r *recordsRig) read(session string) []byte {
	r.t.Helper()
	_, stream := r.control()
	m, err := stream.GetLastMsgForSubject(testfleet.Context(r.t), r.subject(session))
	check(r.t, err)
	return m.Data
}

// write stores a record as a worker would, with the revision that it replaces.
func (r *recordsRig) write(session string, data []byte) {
	r.t.Helper()
	js, stream := r.control()
	old, err := stream.GetLastMsgForSubject(testfleet.Context(r.t), r.subject(session))
	check(r.t, err)
	_, err = js.PublishMsg(testfleet.Context(r.t), &nats.Msg{Subject: r.subject(session), Data: data}, jetstream.WithExpectLastSequencePerSubject(old.Sequence))
	check(r.t, err)
}

// erase deletes a session's record, and its log.
func (r *recordsRig) erase(session string) {
	r.t.Helper()
	_, control := r.control()
	check(r.t, control.Purge(testfleet.Context(r.t), jetstream.WithPurgeSubject(r.subject(session))))
	r.eraseLog(session)
}

// eraseLog leaves only the record to tell of a session's create.
func (r *recordsRig) eraseLog(session string) {
	r.t.Helper()
	js, _ := r.control()
	log, err := js.Stream(testfleet.Context(r.t), "SY_REQUESTS_default")
	check(r.t, err)
	check(r.t, log.Purge(testfleet.Context(r.t), jetstream.WithPurgeSubject(strings.Replace(r.subject(session), "ctl.session", "req", 1))))
}

func (r *recordsRig) awaitAudit(operation string, count int) {
	r.t.Helper()
	testfleet.Await(r.t, "the audit of "+operation, func() bool {
		return strings.Count(r.cluster.Yardctl("audit", "--json").Stdout, `"operation":"`+operation+`"`) >= count
	})
}

func TestRecords_ThatAreSwappedEditedOrReplayedAreRefusedAndCanBeMended(t *testing.T) {
	t.Parallel()
	r := newRecordsRig(t)
	r.run("victim", "touch victim")
	r.run("earlier", "true")
	ofEarlier := r.read("earlier")
	r.do("earlier", client.Destroy(client.DestroyOptions{}), "")
	sessions := []string{"swapped", "edited", "older", "earlier", "unsigned"}
	for _, session := range sessions {
		r.narrow(session)
		r.eraseLog(session)
	}
	older := r.read("older")
	running := r.start(client.Command("sleep 600"), client.Options{Session: "older", Background: true})
	r.run("older", "true")

	r.worker.Signal(syscall.SIGTERM)
	r.write("swapped", r.read("victim"))
	r.write("edited", bytes.Replace(r.read("edited"), []byte("narrowed\xc3"), []byte("narrowed\xc2"), 1))
	r.write("older", older)
	var unsigned queue.Record
	check(t, wire.Unmarshal(r.read("victim"), &unsigned))
	r.write("unsigned", wire.Marshal(unsigned))
	r.write("earlier", ofEarlier)
	r.worker.Start(r.config)
	for _, session := range sessions {
		r.do(session, client.Command("ls"), wire.CodeSessionUnavailable)
	}
	r.do("edited", client.Destroy(client.DestroyOptions{Force: true}), wire.CodeSessionUnavailable)
	r.wantResult(running, wire.StatusInterrupted, wire.CodeSessionUnavailable)
	r.wantState("victim", "victim 200")
	wantEqual(t, "the refusals in the log", r.worker.Count("record_refused"), len(sessions))
	r.awaitAudit("record_refused", len(sessions))
	r.cluster.Yardctl("status", "--json").WantInStdout(`"refused_records":5`).WantInStdout("yardctl sessions mend")

	r.write("victim", []byte("while it has an owner"))
	r.cluster.Yardctl("sessions", "mend").WantStatus(0)
	for _, session := range sessions {
		r.wantState(session, session+" 403")
	}
	r.cluster.Yardctl("status", "--check").WantStatus(0)

	// With no worker to ask, the operator can drop it.
	r.worker.Signal(syscall.SIGTERM)
	r.write("edited", nil)
	r.cluster.Yardctl("sessions", "mend").WantStatus(1)
	r.cluster.Yardctl("sessions", "mend", "--force").WantStatus(0).WantInStdout("dropped")
	r.worker.Start(r.config)
	r.wantState("edited", "edited 403")
}

func TestRecords_ThatAreDeletedWidenNoNetwork(t *testing.T) {
	t.Parallel()
	r := newRecordsRig(t)
	for _, session := range []string{"live", "idle", "moved", "ended"} {
		r.narrow(session)
	}
	r.do("ended", client.Destroy(client.DestroyOptions{}), "")
	r.erase("live")
	r.do("live", client.Extend(2*time.Hour), "") // its owner finds out at a write
	r.wantState("live", "live 403")
	r.awaitAudit("record_mended", 1)

	r.worker.Signal(syscall.SIGKILL)
	for _, session := range []string{"idle", "moved", "ended"} {
		r.erase(session)
	}
	// A node remembers nothing of a sandbox that any worker can reach.
	check(t, os.Remove(filepath.Join(r.worker.NodeDir(), "sessions", strings.TrimPrefix(r.subject("moved"), "sy.ctl."))))
	r.worker.Start(r.config)
	r.awaitAudit("record_mended", 2) // with no request
	r.wantState("idle", "idle 403")
	r.wantState("ended", "200")
	r.wantState("moved", "200")
	r.do("moved", client.Destroy(client.DestroyOptions{}), "")
	r.do("moved", client.Create(narrowedTerms, time.Hour), "")
	r.wantState("moved", "moved 403")

	r.cluster.Yardctl("sessions", "destroy", "--all").WantStatus(0)
	left, err := os.ReadDir(filepath.Join(r.worker.NodeDir(), "sessions"))
	check(t, err)
	wantEqual(t, "the sessions that the node remembers", len(left), 0)
}

// backUpWithYardctl returns what restores the back-up onto an empty server.
func backUpWithYardctl(t *testing.T, c *rig.Cluster) (restore func()) {
	dir := filepath.Join(t.TempDir(), "backup")
	c.Yardctl("backup", dir).WantStatus(0)
	return func() {
		c.Kill(0)
		check(t, os.RemoveAll(filepath.Join(c.Dir, "nats-0", "data")))
		c.Start(0)
		c.Yardctl("restore", dir).WantStatus(0)
	}
}

// No node knows how long such a sandbox was used after the back-up, and destroy_after must not take one that is in use.
func TestRecords_OfSandboxesThatMoveCountARestoreAsAUse(t *testing.T) {
	t.Parallel()
	r := newRecordsRig(t)
	r.worker.Signal(syscall.SIGTERM)
	worker, err := creds.Load(r.cluster.WorkerCredentials(), wire.RoleWorker)
	check(t, err)
	js, _ := r.control()
	monthAgo := wire.InstantOf(time.Now().AddDate(0, -1, 0))
	_, err = js.PublishMsg(testfleet.Context(t), testfleet.SignedRecord(worker.Signer, r.subject("s"), 0, queue.Record{Sandbox: &queue.SandboxRecord{
		Profile: "default", Type: "kubernetes", Mode: wire.PerSession, Session: "s", Handle: "pod", Created: monthAgo, LastUsed: monthAgo,
	}}))
	check(t, err)
	began := time.Now()
	backUpWithYardctl(t, r.cluster)()
	listed := parse[[]struct {
		LastUsed time.Time `json:"last_used"`
	}](t, r.cluster.Yardctl("sessions", "list", "--json").WantStatus(0).Stdout)
	if len(listed) != 1 || listed[0].LastUsed.Before(began) {
		t.Errorf("got the sessions %v, want one that was last used after %v", listed, began)
	}
}

func TestRecords_ThatARestorePutsBackKeepTheNarrowerNetworkAndTheFiles(t *testing.T) {
	t.Parallel()
	for name, backUp := range map[string]func(*testing.T, *rig.Cluster) (restore func()){
		"a copy of the disk": func(_ *testing.T, c *rig.Cluster) func() { return c.BackUp() },
		"yardctl":            backUpWithYardctl,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRecordsRig(t)
			r.run("again", "true")
			r.narrow("paused")
			r.do("paused", client.Pause(), "")
			r.narrow("same")
			restore := backUp(t, r.cluster)
			r.do("again", client.Destroy(client.DestroyOptions{}), "")
			r.narrow("again")
			r.narrow("later")
			r.do("paused", client.Keep(5*time.Hour), "")

			r.worker.Signal(syscall.SIGTERM)
			restore()
			r.worker.Start(r.config)
			for _, session := range []string{"again", "later", "paused", "same"} {
				r.wantState(session, session+" 403")
			}
			wantEqual(t, "the records that were refused", r.worker.Count("record_refused"), 0)
		})
	}
}
