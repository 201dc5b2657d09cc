package e2e

import (
	"slices"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestPooledSandboxIsHandedOutOnceAndThenPersists(t *testing.T) {
	t.Parallel()
	const config = "profiles: {default: {warm_pool: 1}}\n"
	fleet := testfleet.Start(t)
	node := rig.NewWorker(t, raceDir, fleet.Worker.Path)
	node.Env = []string{"SANDYARD_LOG=debug"}
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	awaitPool := func(made, sweeps int) {
		testfleet.Await(t, "a full pool", func() bool { return node.Count("pooled") == made && node.Count("sweep") >= sweeps })
	}
	node.Start(config)
	for i, session := range []string{"a", "b"} {
		awaitPool(i+1, 1)
		ada.wantOutput(session, "ls; echo "+session+" > mine", "")
		if slices.ContainsFunc(node.Sandboxes(), func(l providers.Listing) bool { return l.Scope == ada.scope(session) }) {
			t.Errorf("the session %s got a sandbox of its own making", session)
		}
	}
	awaitPool(3, 1)

	node.Signal(syscall.SIGKILL)
	for _, sandbox := range node.Sandboxes() {
		check(t, node.Provider().Stop(t.Context(), sandbox.Handle))
	}
	node.Start(config)
	awaitPool(4, 2)
	ada.wantOutput("a", "cat mine", "a\n")
	ada.wantResult(ada.start(client.Destroy(client.DestroyOptions{}), client.Options{Session: "b"}), wire.StatusCompleted, "")
	ada.wantOutput("b", "ls", "")

	node.Signal(syscall.SIGTERM)
	wantEqual(t, "the sandboxes that are left", len(node.Sandboxes()), 2)
	node.Start(fleetPlainConfig)
	ada.wantOutput("a", "cat mine", "a\n")
}
