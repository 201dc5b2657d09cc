//go:build images

package images

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testids"
)

func TestRootless_WithASubuidRange(t *testing.T) {
	t.Parallel()
	// The checkout may be closed to other users.
	dir := testids.Dir(t)
	check(t, exec.Command("cp", "-r", made+"/.", dir).Run())
	for _, program := range []string{"worker", "guest", "submit"} {
		testids.Install(t, dir, filepath.Join(bin, program))
	}
	testids.Run(t, testids.Subuid, "^Test(Debian|Busybox|NoShell)_", "SANDYARD_TEST_BIN="+dir, "SANDYARD_TEST_IMAGES="+dir)
}
