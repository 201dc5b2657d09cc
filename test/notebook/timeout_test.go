//go:build notebook

package notebook

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestContext_ATimeoutInAMagicKeepsTheVariables(t *testing.T) {
	t.Parallel()
	python := rig.Notebook(t)
	config := fmt.Sprintf("profiles: {default: {path: [%q], policy: {fs_allow_read: [%q]}}}", python+"/bin", python)
	agent := providertest.NewFleet(t, os.Getenv("SANDYARD_TEST_BIN"), config).Client(t)
	run := func(source string, timeout time.Duration, status wire.Status, stdout string) {
		t.Helper()
		r, err := agent.Do(t.Context(), client.Code("python", source), client.Options{Context: "main", Timeout: timeout})
		if err != nil || r.Status != status || !strings.Contains(string(r.Stdout), stdout) {
			t.Fatalf("%s: got %v, %+v, want %s and %q", source, err, r, status, stdout)
		}
	}
	run("import asyncio, time\nn = 5\nlines = !true", 0, wire.StatusCompleted, "")
	for _, source := range []string{"!sleep 600", "while True:\n    lines = !sleep 600", "%sx sleep 600", "%%capture", "await asyncio.sleep(600)"} {
		run(source+"\ntime.sleep(600)", 500*time.Millisecond, wire.StatusTimedOut, "")
		run("!echo {n}", 0, wire.StatusCompleted, "5\n")
	}
}
