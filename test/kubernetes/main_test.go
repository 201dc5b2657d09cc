//go:build kubernetes

// Package kubernetes tests the Kubernetes provider on a real cluster, as its
// administrator. Each test works in a namespace of its own.
package kubernetes

import (
	"flag"
	"fmt"
	"os"
	"testing"
)

var (
	binDir     = required("SANDYARD_TEST_BIN")
	_          = required("KUBECONFIG")
	baseImage  = required("TESTBED_IMAGE")
	pauseImage = required("TESTBED_PAUSE_IMAGE")
	guestImage = required("TESTBED_GUEST_IMAGE")
)

func required(variable string) string {
	value := os.Getenv(variable)
	if value == "" {
		fmt.Fprintf(os.Stderr, "%s is not set; `make test-kubernetes` sets all that these tests need\n", variable)
		os.Exit(1)
	}
	return value
}

func TestMain(m *testing.M) {
	// These tests mostly wait for the kubelet. A -parallel on the command line still wins.
	_ = flag.Set("test.parallel", "8")
	defer enforcePolicies()()
	m.Run()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
