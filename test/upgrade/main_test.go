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
	// releasedSource is the tree that the programs in releasedDir were built from.
	releasedSource = os.Getenv("SANDYARD_RELEASED_SOURCE")
)

func TestMain(m *testing.M) {
	if binDir == "" || releasedDir == "" || releasedSource == "" {
		fmt.Fprintln(os.Stderr, "SANDYARD_TEST_BIN, SANDYARD_RELEASED_BIN or SANDYARD_RELEASED_SOURCE is not set; `make test-upgrade` sets them")
		os.Exit(1)
	}
	// These tests wait rather than compute. A -parallel on the command line still wins.
	_ = flag.Set("test.parallel", "8")
	m.Run()
}
