//go:build chaos

package chaos

import (
	"encoding/json"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

// A printed is what `submit --json` says of a request.
type printed struct {
	ID, Task, Stdout string
	Status           wire.Status
	Error            *wire.Error
}

func parse(t *testing.T, text string) (p printed) {
	t.Helper()
	testfleet.Check(t, json.Unmarshal([]byte(text), &p))
	return p
}

func TestCallerWhoIsCutOffIsToldThatTheJobIsPending(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t, binDir, 1)
	cluster.NewWorker().Start(plainConfig)
	credentials, link := cluster.AgentBehindProxy(0)
	agent, err := client.Connect(t.Context(), client.Config{Credentials: credentials})
	testfleet.Check(t, err)
	defer agent.Close()
	const job = "echo started; sleep 5; echo done"
	waiting, stopped := submit(t, credentials, "run", "--id", "a", job), submit(t, credentials, "run", "--session", "stopped", job)
	waiting.Await("started")
	stopped.Await("started")
	_, _, err = agent.Profiles(t.Context()) // so that the next request is sent without a question first
	testfleet.Check(t, err)

	link.Set(rig.Silent)
	stopped.Signal(syscall.SIGTERM)
	once := client.Command("echo x >> tally; cat tally")
	unsure, err := agent.Do(testfleet.Context(t), once, client.Options{Session: "unsure"})
	if unsure.Status != wire.StatusPending || wire.CodeOf(err) != wire.CodeFleetUnavailable || unsure.Error.Retryable {
		t.Errorf("a request that was not acknowledged is %s, with %v; want pending, and no retry under a new id", unsure.Status, err)
	}
	stopped.Wait().WantStatus(123).WantInStderr("the cancel was not confirmed", "submit result --wait t")
	waiting.Wait().WantStatus(123).WantInStderr("the fleet does not answer", "may still run", "submit result --wait t")

	link.Set(rig.Up)
	submit(t, credentials, "run", "--id", "a", job).Wait().Want(0, "started\ndone\n")
	submit(t, credentials, "run", "--session", "unsure", "--id", unsure.ID, "echo x >> tally; cat tally").Wait().Want(0, "x\n")
}
