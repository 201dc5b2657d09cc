//go:build linux

package e2e

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

// fleetAwaitLoad waits for a condition on the sum of the workers' leases.
func fleetAwaitLoad(t *testing.T, fleet *testfleet.Fleet, what string, holds func(jobs queue.TenantLoad, full int) bool) {
	t.Helper()
	testfleet.Await(t, what, func() bool {
		workers, err := fleet.Admin.Nodes().List(t.Context())
		check(t, err)
		var jobs queue.TenantLoad
		full := 0
		for _, w := range workers {
			jobs.Running += w.Tenants[testfleet.Tenant].Running
			jobs.Waiting += w.Tenants[testfleet.Tenant].Waiting
			if w.Full {
				full++
			}
		}
		return holds(jobs, full)
	})
}

func TestABurstFillsEveryWorkerBeforeAJobWaits(t *testing.T) {
	t.Parallel()
	config := func(places string) string {
		return "worker: {concurrency: " + places + "}\nprofiles: {default: {policy: {timeout: 5m}}}\n"
	}
	fleet, ada, _ := fleetWithQuotas(t, queue.Quotas{}, config("2"), config("4"), config("9"))
	const jobs = 15
	for i := range jobs {
		ada.start(client.Argv("sleep", "300"), client.Options{Session: strconv.Itoa(i)})
	}
	fleetAwaitLoad(t, fleet, "all jobs to run", func(load queue.TenantLoad, _ int) bool { return load.Running == jobs })
}

// tempIn is a test whose temporary folders are in dir.
type tempIn struct {
	*testing.T
	dir string
}

func (t tempIn) TempDir() string {
	dir, err := os.MkdirTemp(t.dir, "")
	check(t.T, err)
	return dir
}

func TestNewSessionsAvoidAFullDisk(t *testing.T) {
	t.Parallel()
	disk := onSmallDisk(t)
	if disk == "" {
		return
	}
	fleet := testfleet.Start(t)
	crowded := rig.NewWorker(tempIn{t, disk}, raceDir, fleet.Worker.Path).Start("worker: {listen: '127.0.0.1:0', concurrency: 100}\n" + fleetPlainConfig)
	other := fleetStartNode(t, fleet, "worker: {concurrency: 1}\n"+fleetPlainConfig)
	readiness := func() string {
		reply, err := http.Get(crowded.URL() + "/readyz")
		check(t, err)
		defer reply.Body.Close()
		body, _ := io.ReadAll(reply.Body)
		return reply.Status + " " + string(body)
	}

	filler, err := os.Create(filepath.Join(disk, "filler"))
	check(t, err)
	defer filler.Close()
	free, _ := freeOn(t, disk)
	check(t, unix.Fallocate(int(filler.Fd()), 0, 0, int64(free)-1<<20))
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	var tasks []*client.Task
	for i := range 6 { // before any lease tells of it, and more than the other has places for
		tasks = append(tasks, ada.start(client.Argv("true"), client.Options{Session: strconv.Itoa(i)}))
	}
	for _, task := range tasks {
		wantEqual(t, "a new session's worker", ada.wantResult(task, wire.StatusCompleted, "").Worker, other.ID())
	}
	if got := readiness(); !strings.HasPrefix(got, "503") || !strings.Contains(got, disk) {
		t.Errorf("/readyz answered %q, want 503 and the disk", got)
	}
	admin, err := operator.Connect(t.Context(), fleet.Operator.Path, func(string) {})
	check(t, err)
	defer admin.Close()
	testfleet.Await(t, "the status to name the disk", func() bool {
		status, err := operator.Survey(t.Context(), admin)
		check(t, err)
		return strings.Contains(strings.Join(status.Problems, "\n"), "the disk of "+crowded.NodeDir())
	})

	check(t, filler.Truncate(0))
	wantEqual(t, "/readyz with room again", readiness(), "200 OK ok\n")
}

// holdMemory leaves a process with 64 MiB behind.
const holdMemory = "(dd if=/dev/zero bs=64M count=1 | sleep 300) >/dev/null 2>&1 & "

func TestOverItsMemoryAWorkerStopsIdleSandboxesAndHoldsNewWork(t *testing.T) {
	t.Parallel()
	fleet, ada, _ := fleetWithQuotas(t, queue.Quotas{})
	small := fleetStartNode(t, fleet, "worker: {memory_mb: 48, concurrency: 100}\n"+fleetPlainConfig)
	ada.run("idle", "touch kept; "+holdMemory)
	testfleet.Await(t, "the idle sandbox to be stopped", func() bool { return !small.Sandboxes()[0].Running })

	finish := fleetRunning(ada, client.Command(holdMemory+"echo up; cat"), client.Options{Session: "busy"})
	fleetAwaitLoad(t, fleet, "the worker to be full", func(jobs queue.TenantLoad, full int) bool { return jobs.Running == 1 && full == 1 })
	waiting := ada.start(client.Command("ls kept"), client.Options{Session: "idle"})
	other := fleetStartNode(t, fleet, fleetPlainConfig)
	wantEqual(t, "a new session's worker", ada.run("new", "true").Worker, other.ID())
	fleetAwaitWaiting(t, fleet, testfleet.Tenant, 1)
	finish("")
	wantEqual(t, "the job that waited", string(ada.wantResult(waiting, wire.StatusCompleted, "").Stdout), "kept\n")
}

func TestBackgroundQuotaHoldsAcrossWorkers(t *testing.T) {
	t.Parallel()
	fleet, ada, other := fleetWithQuotas(t, queue.Quotas{Background: 2})
	background := func(a *rawAgent, session, command string) *client.Task {
		return a.start(client.Command(command), client.Options{Session: session, Background: true})
	}
	first := fleetStartNode(t, fleet, fleetPlainConfig)
	one := background(ada, "here", "sleep 300")
	ada.run("here", "true") // its turn comes once the job has started
	fleetStartNode(t, fleet, fleetPlainConfig)
	check(t, fleet.Admin.Nodes().Drain(t.Context(), first.ID(), true))
	testfleet.Await(t, "the drain", func() bool { return first.Count("drain") > 0 })
	background(ada, "there", "sleep 300")

	for _, session := range []string{"there", "here"} {
		ada.wantResult(background(ada, session, "true"), wire.StatusRefused, wire.CodeQuotaExceeded)
	}
	other.wantResult(background(other, "s", "true"), wire.StatusCompleted, "")
	check(t, one.Cancel(testfleet.Context(t)))
	testfleet.Await(t, "the place to be free on the other worker", func() bool {
		result, _ := background(ada, "there", "true").Wait(testfleet.Context(t))
		return result.Status == wire.StatusCompleted
	})
}
