//go:build chaos

package chaos

import (
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestNodeLostForGood(t *testing.T) {
	t.Parallel()
	const config = "profiles: {default: {policy: {timeout: 10m}}}\n"
	cluster := rig.NewCluster(t, binDir, 1)
	lost := cluster.NewWorker().Start(config)
	start := func(args ...string) *providertest.Process { return submit(t, cluster.Agent(), args...) }
	detach := func(command string) string {
		return strings.TrimSpace(start("run", "--detach", "--session", "long", command).Wait().WantStatus(0).Stdout)
	}
	const job = "echo started; sleep 600"
	long := start("run", "--session", "long", "--id", "long", job)
	long.Await("started")
	running := parse(t, start("run", "--json", "--detach", "--session", "long", "--id", "long", job).Wait().Stdout).Task
	withdrawn, behind := detach("touch withdrawn"), start("result", "--wait", detach("touch behind"))
	short := start("run", "--session", "short", "--timeout", "15s", job)
	short.Await("started")

	lost.Signal(syscall.SIGKILL)
	for _, sandbox := range lost.Sandboxes() {
		testfleet.Check(t, lost.Provider().Destroy(testfleet.Context(t), sandbox.Handle))
	}
	cluster.NewWorker().Start(config)
	l := startLoad(t, cluster.Client(), 1)
	l.advance(50)
	l.finish()
	down := "node " + lost.ID() + " is down"

	long.Signal(syscall.SIGTERM)
	long.Wait().WantStatus(123).WantInStderr("the cancel was not confirmed", down, "submit result --wait")
	for _, args := range [][]string{{"cancel", running}, {"signal", running, "TERM"}, {"logs", running}, {"jobs", "--session", "long"}} {
		start(args...).Wait().WantStatus(125).WantInStderr("session_unavailable", down)
	}
	start("cancel", withdrawn).Wait().WantStatus(0).WantInStderr("cancelled")
	start("sessions").Wait().WantInStdout("unreachable")
	if listed := cluster.Yardctl("sessions", "list", "--node", lost.ID()).WantInStdout("unreachable"); strings.Contains(listed.Stdout, "awake") {
		t.Errorf("a lost node's session is listed as awake: %s", listed)
	}
	short.Wait().WantStatus(125).WantInStderr("went down", "may have run")

	cluster.Yardctl("sessions", "destroy", "--node", lost.ID(), "--force").WantStatus(0)
	behind.Wait().WantStatus(125).WantInStderr(down, "nothing ran")
	for task, want := range map[string]wire.Status{running: wire.StatusInterrupted, withdrawn: wire.StatusCancelled} {
		if got := parse(t, start("result", "--wait", "--json", task).Wait().Stdout); got.Status != want {
			t.Errorf("the request %s is %s, want %s", got.ID, got.Status, want)
		}
	}
	if found := l.check(cluster); len(found) > 0 {
		t.Error(found)
	}
}
