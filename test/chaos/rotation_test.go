//go:build chaos

package chaos

import (
	"testing"

	"github.com/sandyard-project/sandyard/test/rig"
)

func TestKeyIsRotatedUnderLoad(t *testing.T) {
	t.Parallel()
	for name, workers := range map[string]string{"new workers": binDir, "workers of the last release": releasedDir} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := rig.NewCluster(t, workers, 3)
			for range 2 {
				cluster.NewWorker().Start(plainConfig)
			}
			cluster.Bin = binDir
			l := startLoad(t, cluster.Client(), 4)
			for range 2 {
				l.advanceAll()
				cluster.Yardctl("keys", "rotate", "--tenant", "default", "--agent", "agent", "--out", cluster.Agent()).WantStatus(0).WantInStdout("retired")
			}
			l.advanceAll()
			if found := l.check(cluster); len(found) > 0 {
				t.Error(found)
			}
		})
	}
}
