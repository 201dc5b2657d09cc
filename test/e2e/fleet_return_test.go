package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func asOperator(t *testing.T, fleet *testfleet.Fleet, args ...string) providertest.Outcome {
	t.Helper()
	cmd := exec.Command(filepath.Join(binDir, "yardctl"), args...)
	cmd.Env = append(os.Environ(), "SANDYARD_CREDS="+fleet.Operator.Path)
	return providertest.Start(t, cmd).Wait()
}

func TestANodeThatComesBackDestroysWhatWasGivenUp(t *testing.T) {
	t.Parallel()
	fleet, ada, _ := fleetWithQuotas(t, queue.Quotas{})
	lost := fleetStartNode(t, fleet, fleetPlainConfig)
	for _, session := range []string{"gone", "again", "kept"} {
		ada.run(session, "touch old")
	}
	other := fleetStartNode(t, fleet, fleetPlainConfig)
	lost.Signal(syscall.SIGTERM)
	for _, session := range []string{"gone", "again"} {
		asOperator(t, fleet, "sessions", "destroy", "--session", session, "--force").WantStatus(0)
	}
	other.Signal(syscall.SIGTERM)

	lost.Start(fleetPlainConfig)
	ada.wantOutput("again", "ls", "")
	testfleet.Await(t, "both to be destroyed", func() bool { return lost.Count("abandoned") == 2 })
	ada.wantOutput("kept", "ls", "old\n")
	wantEqual(t, "the sandboxes that are left", len(lost.Sandboxes()), 2)
}

func TestAFleetThatIsHeldAtAProtocolIsHealthyAndOffersNoMore(t *testing.T) {
	t.Parallel()
	fleet, ada, _ := fleetWithQuotas(t, queue.Quotas{}, "worker: {max_protocol: 1}\n"+
		"profiles: {default: {policy: {package_install: {}}, local: {package_installers: {python: [echo], node: [echo]}}}}\n")
	asOperator(t, fleet, "status", "--check").WantStatus(0).WantInStdout("do not upgrade agents")
	asOperator(t, fleet, "status", "--check-agents").WantStatus(1)

	profiles, _, err := ada.client.Profiles(testfleet.Context(t))
	check(t, err)
	can := profiles[0].Capabilities
	if !slices.Equal(can.Ecosystems, []string{"python"}) || can.Background || len(can.Contexts) > 0 || slices.Contains(can.Operations, wire.OpShell) {
		t.Errorf("it offers %+v, want only what protocol 1 has", can)
	}
	_, err = ada.client.Do(testfleet.Context(t), client.Install("node", "left-pad"), client.Options{})
	wantEqual(t, "the refusal of what it does not offer", wire.CodeOf(err), wire.CodeUnsupportedProtocol)
}
