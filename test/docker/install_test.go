//go:build docker

package docker

import (
	"fmt"
	"testing"

	"github.com/docker/docker/api/types/container"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

func TestCLIFromNPMOutlivesTheWorkerAndTheContainer(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	npm := ca.NPM(t, testregistry.Release{Name: "@demo/cli", Version: "1.0.0", Program: "demo"})
	// The registry is not declared, so the image's own npm is asked for it.
	settings := fmt.Sprintf("env: {npm_config_registry: %q}\n    policy: {package_install: {ecosystems: [node]}, "+
		"network_egress: allowlist, network_allow: [registries], network_allow_private: [127.0.0.1/32]}", npm.Index)
	s := providertest.NewFleet(t, bin, fmt.Sprintf("egress: {ca_file: %q}\n", ca.File())+
		config(settings, onImage(baseImage)+", package_installers: {node: [npm, install]}")).Session(t, "default")

	s.OK(client.Install("node", "@demo/cli"))
	s.Want("demo", "@demo/cli 1.0.0\n")
	s.Fleet.KillWorker(t)
	check(t, engine.ContainerRemove(t.Context(), containerOf(t, s).ID, container.RemoveOptions{Force: true}))
	s.Want("demo", "@demo/cli 1.0.0\n")
}
