//go:build upgrade

package upgrade

import (
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestMove_TheReleaseFailsClosed(t *testing.T) {
	t.Parallel()
	const config = "profiles: {default: {}}\n"
	cluster := rig.NewCluster(t, releasedDir, 1)
	from := cluster.NewWorker().Start(config)
	agent := cluster.Client()
	run := func(command string) (*client.Result, error) {
		return agent.Do(testfleet.Context(t), client.Command(command), client.Options{Session: "mine"})
	}
	wantFileOn := func(w *rig.Worker) {
		t.Helper()
		if result, err := run("cat file"); err != nil || string(result.Stdout) != "kept\n" || result.Worker != w.ID() {
			t.Fatalf("got %q on %s (%v), want the file on %s", result.Stdout, result.Worker, err, w.ID())
		}
	}
	replace := func(w *rig.Worker, bin string) {
		w.Signal(syscall.SIGTERM)
		w.Bin = bin
		w.Start(config)
	}
	_, err := run("echo kept > file")
	testfleet.Check(t, err)
	to := cluster.NewWorker().Start(config)

	cluster.Bin = binDir
	cluster.Yardctl("drain", from.ID()).WantStatus(1).WantInStdout("mine", "its worker is too old")
	wantFileOn(from)
	replace(from, binDir)
	cluster.Yardctl("drain", from.ID()).WantStatus(1).WantInStdout("mine", to.ID()+" is too old")
	wantFileOn(from)

	// The release's drain moves nothing.
	cluster.Bin = releasedDir
	cluster.Yardctl("undrain", from.ID()).WantStatus(0)
	replace(to, binDir)
	cluster.Yardctl("drain", from.ID()).WantStatus(0)
	wantFileOn(from)

	cluster.Bin = binDir
	cluster.Yardctl("drain", from.ID()).WantStatus(0)
	from.Signal(syscall.SIGTERM)
	replace(to, releasedDir)
	if result, err := run("ls"); result.Status != wire.StatusRefused {
		t.Fatalf("the release's answer is %s with %q (%v), want a refusal", result.Status, result.Stdout, err)
	}
	replace(to, binDir)
	wantFileOn(to)
}

func TestSnapshots_TheReleaseServesNoForkAndNoMount(t *testing.T) {
	t.Parallel()
	const config = "profiles: {default: {}}\n"
	cluster := rig.NewCluster(t, releasedDir, 1)
	w := cluster.NewWorker()
	w.Bin = binDir
	w.Start(config)
	agent := cluster.Client()
	do := func(action client.Action, o client.Options) {
		t.Helper()
		_, err := agent.Do(testfleet.Context(t), action, o)
		testfleet.Check(t, err)
	}
	do(client.Command("echo kept > file"), client.Options{})
	do(client.CreateSnapshot(wire.SnapshotOptions{Name: "base"}), client.Options{})
	do(client.StartFrom("base"), client.Options{Session: "unstarted"})
	do(client.Command("true"), client.Options{Session: "started", From: "base"})
	do(client.Command("true"), client.Options{Session: "mounts", Mounts: []wire.Mount{{Snapshot: "base", Path: "/data"}}})
	for _, bin := range []string{releasedDir, binDir} {
		w.Signal(syscall.SIGTERM)
		w.Bin = bin
		w.Start(config)
		for session, path := range map[string]string{"unstarted": "file", "started": "file", "mounts": "/data/file"} {
			result, err := agent.Do(testfleet.Context(t), client.Command("cat "+path), client.Options{Session: session})
			if bin == releasedDir && result.Status != wire.StatusRefused || bin == binDir && string(result.Stdout) != "kept\n" {
				t.Errorf("under %s, %s is %s with %q (%v)", bin, session, result.Status, result.Stdout, err)
			}
		}
	}
}
