//go:build kubernetes

package kubernetes

import (
	"os"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

// The route is exec, since its relay is a process in the pod that a pause must spare. The conformance suite has the other.
func TestASnapshotOfLocalStartsHereAndGoesBack(t *testing.T) {
	t.Parallel()
	if os.Getenv("SANDYARD_TEST_ALL") == "" {
		t.Skip("it runs with SANDYARD_TEST_ALL=1")
	}
	fleet := providertest.NewFleet(t, binDir, newNamespace(t).config(keys{"connect": "exec"})+"  host: {type: local}\n")
	providertest.WantFilesTravel(t, fleet, "host", "default")
}
