//go:build sdk

package hosted

import (
	"fmt"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

func TestTheDefaultNetworkPolicyCountsAsWritten(t *testing.T) {
	t.Parallel()
	daytona := newFakeDaytona(t, 0, 0).URL
	// Behind this gateway, sandboxes share the host's network whatever they ask for.
	e2b := newFront(t, "profiles: {default: {type: subprocess}}")
	e2b.leaks.Store(true)
	fleet := providertest.NewFleet(t, bin(t), fmt.Sprintf(`profiles:
  default: {type: daytona, daytona: {api_url: '%[1]s/api', workspace: workspace}}
  vouched: {type: daytona, daytona: {api_url: '%[1]s/api', workspace: workspace, network_enforced: true}}
  lax: {type: daytona, policy: {strict: false}, daytona: {api_url: '%[1]s/api', workspace: workspace}}
  e2b: {type: e2b, e2b: {api_url: '%[2]s', workspace: workspace}}
`, daytona, e2b.URL), "DAYTONA_API_KEY="+apiKey, "E2B_API_KEY="+apiKey)
	for _, profile := range []string{"default", "vouched"} {
		fleet.Submit(t, "run", "--profile", profile, "--", "echo ran").Want(125, "").WantInStderr("policy_unenforceable", "network_egress")
	}
	fleet.Submit(t, "run", "--profile", "lax", "--", "echo ran").Want(0, "ran\n")
	fleet.Submit(t, "run", "--profile", "e2b", "--", "echo ran").Want(125, "").WantInStderr("policy_unenforceable", "its sandbox reached")
}
