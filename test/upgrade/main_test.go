//go:build upgrade

// Package upgrade starts from the programs of the last release, and replaces them with those under test.
package upgrade

import (
	"flag"
	"fmt"
	"os"
	"testing"
)

var (
	binDir      = os.Getenv("SANDYARD_TEST_BIN")
	releasedDir = os.Getenv("SANDYARD_RELEASED_BIN")
)

func TestMain(m *testing.M) {
	if binDir == "" || releasedDir == "" {
		fmt.Fprintln(os.Stderr, "SANDYARD_TEST_BIN or SANDYARD_RELEASED_BIN is not set; `make test-upgrade` sets both")
		os.Exit(1)
	}
	// These tests wait rather than compute. A -parallel on the command line still wins.
	_ = flag.Set("test.parallel", "4")
	m.Run()
}
