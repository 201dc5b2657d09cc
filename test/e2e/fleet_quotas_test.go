package e2e

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// fleetWithQuotas has an agent of a tenant with these quotas, and one of a tenant with none.
func fleetWithQuotas(t *testing.T, q queue.Quotas, workers ...string) (fleet *testfleet.Fleet, ada, other *rawAgent) {
	fleet = testfleet.Start(t)
	check(t, fleet.Admin.Directory().PutTenant(testfleet.Context(t), queue.Tenant{Name: testfleet.Tenant, Quotas: q}))
	for _, config := range workers {
		fleetStartNode(t, fleet, config)
	}
	return fleet, rawConnect(t, fleet, fleet.Agent("ada")),
		rawConnect(t, fleet, fleet.Register(wire.GenerateKey(), wire.KeyRecord{Tenant: testfleet.OtherTenant, Name: "bob"}))
}

func fleetAwaitWaiting(t *testing.T, fleet *testfleet.Fleet, tenant string, want int) {
	t.Helper()
	testfleet.Await(t, fmt.Sprint(want, " waiting jobs"), func() bool {
		workers, err := fleet.Admin.Nodes().List(t.Context())
		check(t, err)
		waiting := 0
		for _, w := range workers {
			waiting += w.Tenants[tenant].Waiting
		}
		return waiting == want
	})
}

func TestRunningQuotaHoldsAcrossWorkers(t *testing.T) {
	t.Parallel()
	fleet, ada, other := fleetWithQuotas(t, queue.Quotas{Running: 1}, fleetPlainConfig, fleetPlainConfig)
	finish := fleetRunning(ada, client.Command("echo up; cat"), client.Options{Session: "first"})
	var tasks []*client.Task
	for i := range 6 {
		tasks = append(tasks, ada.start(client.Command("date +%s%N; sleep 0.05; date +%s%N"), client.Options{Session: strconv.Itoa(i)}))
	}
	fleetAwaitWaiting(t, fleet, testfleet.Tenant, len(tasks))
	other.wantOutput("s", "echo unhindered", "unhindered\n")
	finish("")

	var spans [][]string
	nodes := map[string]bool{}
	for _, task := range tasks {
		result := ada.wantResult(task, wire.StatusCompleted, "")
		span := strings.Fields(string(result.Stdout))
		for _, earlier := range spans {
			if span[0] < earlier[1] && earlier[0] < span[1] {
				t.Errorf("two jobs ran at once: %v and %v", earlier, span)
			}
		}
		spans, nodes[result.Worker] = append(spans, span), true
	}
	wantEqual(t, "the number of workers that took part", len(nodes), 2)
}

func TestWaitingQuotaRefusesARunawayAgentAndNoOther(t *testing.T) {
	t.Parallel()
	fleet, ada, _ := fleetWithQuotas(t, queue.Quotas{Waiting: 3}, fleetPlainConfig)
	o := client.Options{Session: "s"}
	finish := fleetRunning(ada, client.Command("echo up; cat"), o)
	for i := range 3 {
		ada.start(client.Command(fmt.Sprint("echo ", i, " >> tally")), o)
	}
	if refusal := ada.wantResult(ada.start(client.Command("echo over >> tally"), o), wire.StatusRefused, wire.CodeQuotaExceeded); !refusal.Error.Retryable {
		t.Error("the refusal is not retryable")
	}
	rawConnect(t, fleet, fleet.Agent("colleague")).wantOutput("s", "echo served", "served\n")
	finish("")
	fleetAwaitWaiting(t, fleet, testfleet.Tenant, 0)
	ada.wantOutput("s", "cat tally", "0\n1\n2\n")
}

func TestSandboxQuotaHoldsUnderARace(t *testing.T) {
	t.Parallel()
	_, ada, _ := fleetWithQuotas(t, queue.Quotas{Sandboxes: 3}, fleetPlainConfig, fleetPlainConfig)
	var tasks []*client.Task
	for i := range 10 {
		tasks = append(tasks, ada.start(client.Command("true"), client.Options{Session: strconv.Itoa(i)}))
	}
	var made []string
	for _, task := range tasks {
		if result, err := task.Wait(testfleet.Context(t)); err == nil {
			made = append(made, result.Session)
		} else if wire.CodeOf(err) != wire.CodeQuotaExceeded {
			t.Error(err)
		}
	}
	if len(made) != 3 {
		t.Fatalf("the sessions %v got a sandbox, want 3", made)
	}
	ada.wantResult(ada.start(client.Destroy(client.DestroyOptions{}), client.Options{Session: made[0]}), wire.StatusCompleted, "")
	ada.run("another", "true")
}

func TestWorkOverCapacityTakesFairTurns(t *testing.T) {
	t.Parallel()
	fleet, ada, other := fleetWithQuotas(t, queue.Quotas{}, "worker: {concurrency: 1}\n"+fleetPlainConfig)
	finish := fleetRunning(ada, client.Command("echo up; cat"), client.Options{Session: "first"})
	var flood []*client.Task
	for i := range 8 {
		flood = append(flood, ada.start(client.Command("date +%s%N"), client.Options{Session: strconv.Itoa(i)}))
	}
	fleetAwaitWaiting(t, fleet, testfleet.Tenant, len(flood))
	late := other.start(client.Command("date +%s%N"), client.Options{})
	fleetAwaitWaiting(t, fleet, testfleet.OtherTenant, 1)
	finish("")

	at, ahead := string(other.wantResult(late, wire.StatusCompleted, "").Stdout), 0
	for _, task := range flood {
		if string(ada.wantResult(task, wire.StatusCompleted, "").Stdout) < at {
			ahead++
		}
	}
	wantEqual(t, "the jobs that went before the other tenant's", ahead, 1)
}

// fleetFill stores results in the session "big" until that is refused.
func fleetFill(a *rawAgent, wantInRefusal string) {
	a.t.Helper()
	for range 200 {
		result, err := a.client.Do(testfleet.Context(a.t), client.Command("head -c 250000 /dev/zero | tee /dev/stderr"), client.Options{Session: "big"})
		if err != nil {
			if result.Status != wire.StatusRefused || wire.CodeOf(err) != wire.CodeQuotaExceeded || !strings.Contains(err.Error(), wantInRefusal) {
				a.t.Fatalf("got %s with %v, want a refusal about %q", result.Status, err, wantInRefusal)
			}
			return
		}
	}
	a.t.Fatal("100 MB were stored")
}

func TestFullStorageRefusesNewWorkAndHarmsNoAcceptedWork(t *testing.T) {
	t.Parallel()
	for cause, start := range map[string]func(t *testing.T) *rawAgent{
		"over its quota": func(t *testing.T) *rawAgent {
			_, ada, _ := fleetWithQuotas(t, queue.Quotas{StoredBytes: 4 << 20}, fleetPlainConfig)
			return ada
		},
		"storage is nearly full": func(t *testing.T) *rawAgent {
			fleet := testfleet.StartWithStore(t, 16<<20)
			fleetStartNode(t, fleet, fleetPlainConfig)
			return rawConnect(t, fleet, fleet.Agent("ada"))
		},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			ada := start(t)
			finish := fleetRunning(ada, client.Command("echo up; cat"), client.Options{Session: "s"})
			queued := ada.start(client.Command("echo accepted"), client.Options{Session: "s"})
			fleetFill(ada, cause)
			if result, _ := finish(strings.Repeat("x", 200_000)); result.Status != wire.StatusCompleted || len(result.Stdout) != 200_003 {
				t.Errorf("the running job ended %s with %v", result.Status, result.Err())
			}
			ada.wantResult(queued, wire.StatusCompleted, "")
			ada.wantResult(ada.start(client.Destroy(client.DestroyOptions{Purge: true}), client.Options{Session: "big"}), wire.StatusCompleted, "")
			testfleet.Await(t, "work to be taken again", func() bool {
				_, err := ada.client.Do(t.Context(), client.Command("true"), client.Options{Session: "s"})
				return err == nil
			})
		})
	}
}

func TestRawFloodOfOneTenantBlocksNoOther(t *testing.T) {
	t.Parallel()
	fleet, eve, other := fleetWithQuotas(t, queue.Quotas{StoredBytes: 8 << 20}, fleetPlainConfig)
	for i := range 2000 {
		check(t, errors.Join(
			eve.nats.Publish("sy.req."+eve.place(strconv.Itoa(i)), []byte("junk")),
			eve.nats.PublishRequest("sy.fleet.acme.ada", "_INBOX.agent.ada.x", []byte("fresh")),
			eve.nats.PublishRequest("sy.query."+eve.place("s"), "_INBOX.agent.ada.x", nil)))
	}
	for range 100 {
		check(t, eve.nats.Publish("sy.req."+eve.place("big"), make([]byte, 800<<10)))
	}
	other.wantOutput("s", "echo unhindered", "unhindered\n")
	check(t, eve.nats.Flush())
	if _, stored, err := fleet.Admin.Streams().Usage(t.Context(), testfleet.Tenant); err != nil || stored > 24<<20 {
		t.Errorf("a flood of 80 MB left %d bytes stored (%v)", stored, err)
	}
}

// The server writes an answer to whatever subject a request names, which permissions do not cover.
func TestReplySubjectsReachNoOtherTenant(t *testing.T) {
	t.Parallel()
	fleet, eve, bob := fleetWithQuotas(t, queue.Quotas{}, fleetPlainConfig)
	finish := fleetRunning(bob, client.Command("echo up; cat"), client.Options{Session: "s", ID: "job"})
	own := eve.run("s", "true")
	insider := rawNATS(t, fleet, fleet.Worker)
	targets := []string{"sy.req." + bob.place("s"), "sy.state." + bob.place("s") + "." + queue.SlotOfID("job").String(), "sy.ctl.order.drain.x", "$JS.API.STREAM.DELETE.SY_STATE_globex"}
	arrived := make(chan *nats.Msg, 64)
	for _, target := range targets {
		_, err := insider.ChanSubscribe(target, arrived)
		check(t, errors.Join(err, insider.Flush()))
		for _, service := range []string{
			"sy.req." + eve.place("s"), "sy.fleet.acme.ada", "$JS.API.DIRECT.GET.SY_STATE_acme.sy.state." + eve.place("s") + "." + queue.SlotOfID(own.ID).String(),
		} {
			check(t, eve.nats.PublishRequest(service, target, nil))
		}
	}
	check(t, eve.nats.Flush())
	eve.run("s", "true") // its answers come after those
	check(t, insider.Flush())
	if len(arrived) > 0 {
		t.Errorf("an answer reached %s", (<-arrived).Subject)
	}
	if result, live := finish("mine\n"); result.Status != wire.StatusCompleted || live != "up\nmine\n" {
		t.Errorf("the other tenant's job got %s", rawJSON(result))
	}
}

func TestAnotherAgentCannotJoinAChannelOrUseATask(t *testing.T) {
	t.Parallel()
	fleet, ada, bob := fleetWithQuotas(t, queue.Quotas{}, fleetPlainConfig)
	finish := fleetRunning(ada, client.Command("echo up; cat"), client.Options{Session: "s", ID: "job"})
	queued := ada.start(client.Command("echo secret"), client.Options{Session: "s"})
	for _, eve := range []*rawAgent{bob, rawConnect(t, fleet, fleet.Agent("eve"))} {
		stolen, err := eve.client.Task(queued.Handle(), nil, nil)
		check(t, err)
		wantEqual(t, "cancelling another's task", wire.CodeOf(stolen.Cancel(testfleet.Context(t))), wire.CodeNotFound)
		open := (&wire.ChannelOpen{Scope: ada.scope("s"), ID: "job"}).Seal(eve.Signer.Key)
		opened, err := eve.queue.Open(t.Context(), ada.scope("s"), open)
		check(t, err)
		wantEqual(t, "opening another's channel", opened, false)
		for _, subject := range []string{"sy.down.acme.ada.*", "sy.up.acme.ada.*", "_INBOX.agent.ada.>", "sy.audit.>", ">"} {
			sub, err := eve.nats.SubscribeSync(subject)
			check(t, err)
			if _, err := sub.NextMsg(testfleet.Timeout); !errors.Is(err, nats.ErrPermissionViolation) {
				t.Errorf("subscribing to %s gave %v, want a permissions violation", subject, err)
			}
		}
	}
	finish("")
	wantEqual(t, "the task's output", string(ada.wantResult(queued, wire.StatusCompleted, "").Stdout), "secret\n")
}

func TestLongJobDoesNotKeepTheLogFromBeingTrimmed(t *testing.T) {
	t.Parallel()
	_, ada, _ := fleetWithQuotas(t, queue.Quotas{StoredBytes: 64 << 20}, fleetPlainConfig)
	finish := fleetRunning(ada, client.Command("echo up; cat"), client.Options{Session: "long"})
	for range 40 { // the log holds 8 MiB
		ada.run("s", "# "+strings.Repeat("x", 500_000))
	}
	finish("")
}

func TestJobThatWaitsForItsQuotaGivesUpItsSeat(t *testing.T) {
	t.Parallel()
	fleet, ada, _ := fleetWithQuotas(t, queue.Quotas{Running: 1}, "worker: {max_sandboxes: 1}\n"+fleetPlainConfig)
	background := ada.start(client.Command("cat"), client.Options{Session: "p", Background: true})
	ada.run("p", "true")
	needsSeat := ada.start(client.Command("true"), client.Options{Session: "q"})
	fleetAwaitWaiting(t, fleet, testfleet.Tenant, 1)
	last := ada.start(client.Command("true"), client.Options{Session: "p"})
	check(t, background.CloseInput(testfleet.Context(t)))
	ada.wantResult(needsSeat, wire.StatusCompleted, "")
	ada.wantResult(last, wire.StatusCompleted, "")
}
