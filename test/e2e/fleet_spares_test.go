package e2e

import (
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
)

func TestSparesCountAgainstAWorkersMemoryAndShutNoSessionOut(t *testing.T) {
	t.Parallel()
	fleet, ada, _ := fleetWithQuotas(t, queue.Quotas{})
	node := fleetStartNode(t, fleet, "worker: {memory_mb: 1}\nprofiles: {default: {warm_pool: 3}}\n")
	testfleet.Await(t, "the spares to pass the budget", func() bool { return node.Count("memory_full") > 0 })
	for _, session := range []string{"first", "second"} {
		wantEqual(t, "the output", string(ada.run(session, "echo up").Stdout), "up\n")
	}
}
