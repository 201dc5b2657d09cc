//go:build docker

package docker

import (
	"os"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestDrain_MovesASessionWithItsFiles(t *testing.T) {
	t.Parallel()
	wantMove(t, bin, func(snapshot *client.Result) {
		if snapshot.Error != nil {
			t.Error(snapshot.Error)
		}
	})
}

func TestDrain_MovesAContainerOfTheLastRelease(t *testing.T) {
	t.Parallel()
	released := os.Getenv("SANDYARD_RELEASED_BIN")
	if released == "" || os.Getenv("SANDYARD_TEST_ALL") == "" {
		t.Skip("it needs SANDYARD_TEST_ALL=1, and the programs of `make released` in SANDYARD_RELEASED_BIN")
	}
	wantMove(t, released, func(snapshot *client.Result) {
		if e := snapshot.Error; e == nil || e.Code != wire.CodeCapabilityUnsupported {
			t.Errorf("a snapshot of the old container gives %v, want %s", e, wire.CodeCapabilityUnsupported)
		}
	})
}

// wantMove drains a node of this build, whose container the programs in first have started. judge gets a snapshot from before that.
func wantMove(t *testing.T, first string, judge func(snapshot *client.Result)) {
	profiles, cluster := config("", onImage(baseImage)), rig.NewCluster(t, first, 1)
	from, to, agent := cluster.NewWorker(), cluster.NewWorker(), cluster.Client()
	from.Env = []string{"DOCKER_HOST=" + os.Getenv("DOCKER_HOST")}
	cluster.Bin, to.Bin, to.Env = bin, bin, from.Env
	do := func(action client.Action) *client.Result {
		result, _ := agent.Do(testfleet.Context(t), action, client.Options{Session: "mine"}) // the result has the error too
		return result
	}
	from.Start(profiles)
	defer do(client.Destroy(client.DestroyOptions{}))
	do(client.Command("echo 1 > f; echo 2 > ~/f; setsid sleep 600 >/dev/null 2>&1 &"))
	if first != bin {
		from.Signal(syscall.SIGTERM)
		from.Bin = bin
		from.Start(profiles)
	}
	judge(do(client.CreateSnapshot(wire.SnapshotOptions{})))

	to.Start(profiles)
	cluster.Yardctl("drain", from.ID()).WantStatus(0).WantInStderr("holds no session")
	if r := do(client.Command("cat f ~/f")); string(r.Stdout) != "1\n2\n" || r.Worker != to.ID() {
		t.Errorf("got %q on %s (%v), want both files on %s", r.Stdout, r.Worker, r.Error, to.ID())
	}
}
