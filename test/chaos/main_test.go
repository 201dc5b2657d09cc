//go:build chaos

// Package chaos puts a fleet of real processes through crashes and deploys, under load.
package chaos

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"testing"
)

var (
	seed     = flag.Uint64("seed", 1, "chooses the faults, their order and the duplicates")
	requests = flag.Int("requests", 10_000, "how many to send, at least")
	rounds   = flag.Int("rounds", 1, "how often to go through the faults")

	binDir      = os.Getenv("SANDYARD_TEST_BIN")
	releasedDir = os.Getenv("SANDYARD_RELEASED_BIN")
)

const repository = "../.."

func TestMain(m *testing.M) {
	if binDir == "" || releasedDir == "" {
		fmt.Fprintln(os.Stderr, "SANDYARD_TEST_BIN or SANDYARD_RELEASED_BIN is not set; `make chaos` sets both")
		os.Exit(1)
	}
	m.Run()
}

// buildWith returns a folder of this tree's programs, compiled with a file of overlays.
func buildWith(t *testing.T, overlay string) string {
	t.Helper()
	bin := t.TempDir()
	cmd := exec.Command("go", "build", "-C", repository, "-buildvcs=false", "-ldflags=-s -w", "-overlay", overlay, "-o", bin, "./cmd/worker", "./cmd/guest", "./cmd/yardctl")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return bin
}
