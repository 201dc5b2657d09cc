//go:build upgrade

package upgrade

import (
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestADeniedReleaseIsNeverIgnored(t *testing.T) {
	t.Parallel()
	const config = `profiles: {default: {policy: {package_install: {deny: ["bad==1.0"]}}, local: {package_installers: {python: [echo]}}}}`
	providertest.NewFleet(t, releasedDir, config).Worker(t, "check").WantStatus(1).WantInStderr("package_install.deny[0]")

	// The last release's agent takes the entry for a name that nothing has, and leaves the refusal to the worker.
	cluster := rig.NewCluster(t, binDir, 1)
	cluster.NewWorker().Start(config)
	submit := releasedAgent{t, cluster.Agent()}.submit
	submit("install", "--", "bad==1.0").Want(125, "").WantInStderr("its version matches package_install.deny[0]")
	submit("install", "--", "bad==1.1").Want(0, "bad==1.1\n")
}
