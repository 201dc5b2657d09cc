//go:build chaos

// Package chaos puts a fleet of real processes through crashes, partitions, full disks and deploys, under load.
package chaos

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
)

var (
	seed     = flag.Uint64("seed", 1, "chooses the faults, their order and the duplicates")
	requests = flag.Int("requests", 10_000, "how many to send, at least")
	rounds   = flag.Int("rounds", 1, "how often to go through the faults")
	moves    = flag.Bool("moves", false, "run only the scenario of snapshots, forks, restores and moves")

	binDir      = os.Getenv("SANDYARD_TEST_BIN")
	releasedDir = os.Getenv("SANDYARD_RELEASED_BIN")
)

const repository = "../.."

func TestMain(m *testing.M) {
	if binDir == "" || releasedDir == "" {
		fmt.Fprintln(os.Stderr, "SANDYARD_TEST_BIN or SANDYARD_RELEASED_BIN is not set; `make chaos` sets both")
		os.Exit(1)
	}
	flag.Parse()
	if *moves {
		_ = flag.Set("test.run", "^TestMoves$") // the flag exists, and takes any text
	}
	m.Run()
}

// buildWith returns a folder of some of this tree's programs, compiled with some texts of a file replaced, which are given in pairs.
// A fault goes in through the compiler, so that no release has a switch for it.
func buildWith(t *testing.T, file string, replacements []string, programs ...string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join(repository, file))
	testfleet.Check(t, err)
	source, err := os.ReadFile(path)
	testfleet.Check(t, err)
	for pair := range slices.Chunk(replacements, 2) {
		if strings.Count(string(source), pair[0]) != 1 {
			t.Fatalf("cannot find %q once in %s", pair[0], path)
		}
	}
	changed, overlay := filepath.Join(t.TempDir(), "changed.go"), filepath.Join(t.TempDir(), "overlay.json")
	testfleet.Check(t, os.WriteFile(changed, []byte(strings.NewReplacer(replacements...).Replace(string(source))), 0o600))
	testfleet.Check(t, os.WriteFile(overlay, fmt.Appendf(nil, `{"Replace": {%q: %q}}`, path, changed), 0o600))
	bin := t.TempDir()
	cmd := exec.Command("go", append([]string{"build", "-C", repository, "-buildvcs=false", "-ldflags=-s -w", "-overlay", overlay, "-o", bin}, programs...)...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return bin
}
