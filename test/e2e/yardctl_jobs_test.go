package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

// awaitJobs waits until `yardctl jobs` lists jobs in these states.
func awaitJobs(t *testing.T, c *rig.Cluster, states string) (jobs []operator.Job) {
	t.Helper()
	testfleet.Await(t, "the jobs to be "+states, func() bool {
		jobs = parse[[]operator.Job](t, c.Yardctl("jobs", "--json").WantStatus(0).Stdout)
		var got []string
		for _, job := range jobs {
			got = append(got, job.State)
		}
		return strings.Join(got, " ") == states
	})
	return jobs
}

func TestYardctl_ListsAndCancelsAnyAgentsJobs(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, binDir, 1)
	w := c.NewWorker().Start(fleetPlainConfig)
	agent := &rawAgent{t: t, client: c.Client()}
	done := agent.run("", "true")
	running := agent.start(client.Command("sleep 600"), client.Options{ID: "runaway"})
	waiting := agent.start(client.Command("touch ran"), client.Options{})
	jobs := awaitJobs(t, c, "running waiting")
	wantEqual(t, "the running job", fmt.Sprint(jobs[0].Tenant, jobs[0].Agent, jobs[0].Command, jobs[0].Node), "defaultagentsleep 600"+w.ID())
	wantEqual(t, "the waiting job's task", jobs[1].Task, waiting.Handle())
	c.Yardctl("jobs").WantInStdout("sleep 600", waiting.Handle())
	c.Yardctl("jobs", "--agent", "other", "--json").Want(0, "[]\n")
	c.Yardctl("jobs", "--tenant", "nobody").WantStatus(1).WantInStderr("no tenant")

	c.Yardctl("cancel", jobs[1].Task).Want(0, "cancelled\n")
	agent.wantResult(waiting, wire.StatusCancelled, "")
	awaitJobs(t, c, "running")
	c.Yardctl("cancel", running.Handle()).Want(0, "cancelled\n")
	agent.wantResult(running, wire.StatusCancelled, "")
	awaitJobs(t, c, "")
	agent.wantOutput("", "ls", "")

	c.Yardctl("cancel", done.Task).Want(0, "it has ended as completed\n")
	c.Yardctl("cancel", done.Task[:len(done.Task)-2]).WantStatus(1).WantInStderr("not a task")
	agent.wantResult(agent.start(client.Destroy(client.DestroyOptions{Purge: true}), client.Options{}), wire.StatusCompleted, "")
	c.Yardctl("cancel", done.Task).WantStatus(1).WantInStderr("no such task")
}

func TestYardctl_RemovesATenantForGood(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, binDir, 1)
	w := c.NewWorker().Start(fleetPlainConfig)
	agent := &rawAgent{t: t, client: c.Client()}
	for range 3 {
		agent.run("", "touch old")
	}
	agent.start(client.Command("sleep 600"), client.Options{Session: "busy"})
	awaitJobs(t, c, "running")

	c.Yardctl("tenants", "remove", "nobody").WantStatus(1).WantInStderr("no tenant")
	c.Yardctl("tenants", "remove", "default").WantStatus(0).WantInStdout("2 sessions")
	wantEqual(t, "the sandboxes", len(w.Sandboxes()), 0)
	runAs(t, c.Agent(), "submit", "run", "--", "true").WantStatus(125).WantInStderr("unauthenticated")
	c.Yardctl("audit", "--tenant", "default", "--json").WantStatus(0).WantInStdout(`"run"`)

	// A tenant of that name starts empty, on a worker that knew the old one.
	key := filepath.Join(t.TempDir(), "key")
	c.Yardctl("tenants", "add", "default").WantStatus(0)
	c.Yardctl("keys", "add", "--tenant", "default", "--agent", "agent", "--out", key).WantStatus(0)
	runAs(t, key, "submit", "run", "--", "ls; echo new").Want(0, "new\n")
	runAs(t, c.Agent(), "submit", "run", "--", "true").WantStatus(125).WantInStderr("unauthenticated")

	// The credentials of workers and operators name the first tenant, and must not bring it back.
	c.Yardctl("tenants", "remove", "default").WantStatus(0)
	w.Signal(syscall.SIGTERM)
	w.Start(fleetPlainConfig)
	c.Yardctl("tenants", "list", "--json").Want(0, "[]\n")
	c.Yardctl("status", "--check").WantStatus(0)
	js, err := jetstream.New(c.NATS())
	check(t, err)
	for name := range js.StreamNames(t.Context()).Name() {
		if strings.HasSuffix(name, "_default") {
			t.Errorf("the stream %s is left", name)
		}
	}
}
