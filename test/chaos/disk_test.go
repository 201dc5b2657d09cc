//go:build chaos

package chaos

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/test/rig"
)

// smallDisk mounts one for a server's data, and returns what fills it and what makes room again.
func smallDisk(t *testing.T, cluster *rig.Cluster, server int) (fill, makeRoom func()) {
	t.Helper()
	data := filepath.Join(cluster.Folder(server), "data")
	testfleet.Check(t, os.MkdirAll(data, 0o700))
	if output, err := exec.Command("mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", data).CombinedOutput(); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatalf("cannot mount a disk: %s", output)
		}
		t.Skipf("cannot mount a disk, which needs root: %s", output)
	}
	t.Cleanup(func() { testfleet.Check(t, exec.Command("umount", "--lazy", data).Run()) })
	resize := func(size string) { testfleet.Check(t, exec.Command("mount", "-o", "remount,size="+size, data).Run()) }
	filler := filepath.Join(data, "filler")
	fill = func() {
		resize("64m")
		if err := os.WriteFile(filler, make([]byte, 64<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk gave %v", err)
		}
	}
	return fill, func() {
		testfleet.Check(t, os.Remove(filler))
		resize("1g")
	}
}

func TestFullDiskOfAServer(t *testing.T) {
	t.Parallel()
	for name, servers := range map[string]int{"TheOnlyOne": 1, "OneOfThree": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := rig.InitCluster(t, binDir, servers, "--storage", "64GiB")
			fill, makeRoom := smallDisk(t, cluster, 0)
			for server := range servers {
				cluster.Start(server)
			}
			cluster.NewWorker().Start(plainConfig)
			l := startLoad(t, cluster.Client(), 2)
			l.advance(50)

			fill()
			const named = "the NATS server nats-0 cannot store"
			testfleet.Await(t, "status to name the server", func() bool { return strings.Contains(cluster.Yardctl("status").Stdout, named) })
			if servers == 1 { // whether it was accepted depends on which stream's file ran out first
				told := submit(t, cluster.Agent(), "run", "--session", "other", "true").Wait().WantInStderr("fleet_unavailable")
				if told.Status != 123 && told.Status != 125 {
					t.Errorf("want pending or refused: %s", told)
				}
			} else {
				l.advanceAll()
			}
			makeRoom()
			if status := cluster.Yardctl("status", "--check").WantStatus(1).WantInStdout(named, "restart it"); strings.Contains(status.Stdout, "has not renewed") {
				t.Errorf("status blames the worker: %s", status)
			}

			cluster.Kill(0)
			cluster.Start(0)
			l.advanceAll()
			testfleet.Await(t, "the fleet to be whole", func() bool { return cluster.Yardctl("status", "--check").Status == 0 })
			if found := l.check(cluster); len(found) > 0 {
				t.Error(found)
			}
		})
	}
}
