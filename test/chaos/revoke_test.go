//go:build chaos

package chaos

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/test/rig"
)

func TestAWorkersKeyIsRevokedUnderLoad(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t, binDir, 3)
	victim := rig.NewWorker(t, binDir, cluster.AddWorkerKey("stolen")).Start(plainConfig)
	l := startLoad(t, cluster.Client(), 4)
	l.advanceAll() // every session is the victim's
	cluster.NewWorker().Start(plainConfig)

	revoking := rig.Start(t, cluster.Operator(), filepath.Join(binDir, "yardctl"), "workers", "revoke", "stolen")
	if status := victim.AwaitExit(); status != 1 || victim.Count("key_revoked") != 1 {
		t.Errorf("the worker exited with %d, and its log is:\n%s", status, victim.Log())
	}
	revoking.Wait().WantStatus(0).WantInStderr(victim.ID())
	victim.UseCredentials(cluster.AddWorkerKey("replacement"))
	victim.Start(plainConfig)
	l.advanceAll()
	l.advance(100)
	if found := l.check(cluster); len(found) > 0 {
		t.Error(found)
	}
}

func TestAWorkerThatWasCutOffAtItsRevocationExits(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t, binDir, 1)
	credentials, link := cluster.BehindProxy(cluster.AddWorkerKey("stolen"), 0)
	victim := rig.NewWorker(t, binDir, credentials).Start(plainConfig)
	link.Set(rig.Reset)
	cluster.Yardctl("workers", "revoke", "stolen").WantStatus(0)
	link.Set(rig.Up)
	if status := victim.AwaitExit(); status != 1 || !strings.Contains(victim.Log(), "NATS refuses this worker's key") {
		t.Errorf("the worker exited with %d, and its log is:\n%s", status, victim.Log())
	}
}
