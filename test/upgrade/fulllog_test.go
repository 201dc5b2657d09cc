//go:build upgrade

package upgrade

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestFullLog_TheNewWorkerMakesRoomForAReleasedAgentsCancel(t *testing.T) {
	t.Parallel()
	f := newRollingFleet(t, releasedDir)
	f.Yardctl("tenants", "set", "default", "--stored", "64MiB").WantStatus(0)
	long := f.start("sleep 600", client.Options{})
	for size := 500_000; size > 0; {
		_, _, err := f.agent.Start(testfleet.Context(t), client.Command("#"+strings.Repeat("x", size)), client.Options{})
		if wire.CodeOf(err) == wire.CodeQuotaExceeded {
			size /= 4
		} else {
			testfleet.Check(t, err)
		}
	}
	cancel := func() int {
		return rig.Start(t, f.Agent(), filepath.Join(releasedDir, "submit"), "cancel", long.Handle()).Wait().Status
	}
	if cancel() == 0 {
		t.Fatal("the log was not full")
	}
	f.replaceWorker(binDir)
	testfleet.Await(t, "the cancel to pass", func() bool { return cancel() == 0 })
}
