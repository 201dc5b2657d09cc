//go:build chaos

// Package chaos puts a fleet of real processes through crashes and deploys, under load.
package chaos

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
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

func command(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", cmd, err)
	}
	return string(output)
}

// build returns a folder with the worker and the guest of a source tree.
func build(t *testing.T, source string, flags ...string) string {
	t.Helper()
	bin := t.TempDir()
	testfleet.Check(t, os.Chmod(bin, 0o755))
	command(t, source, append(append([]string{"go", "build", "-buildvcs=false", "-o", bin}, flags...), "./cmd/worker", "./cmd/guest")...)
	return bin
}
