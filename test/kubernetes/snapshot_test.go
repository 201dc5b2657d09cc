//go:build kubernetes

package kubernetes

import (
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

// The route is exec, since its relay is a process in the pod that a pause must spare. The conformance suite has the other.
func TestASnapshotOfLocalStartsHereAndGoesBack(t *testing.T) {
	t.Parallel()
	fleet := providertest.NewFleet(t, binDir, newNamespace(t).config(keys{"connect": "exec"})+"  host: {type: local}\n")
	providertest.WantFilesTravel(t, fleet, "host", "default")
}
