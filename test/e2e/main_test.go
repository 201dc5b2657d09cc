// Package e2e tests the whole path: real programs, real NATS, real sandboxes.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
)

// binVariable names a folder of programs to test in place of freshly built ones.
const binVariable = "SANDYARD_TEST_BIN"

// binDir holds the programs under test. Any user can run them.
var binDir = os.Getenv(binVariable)

// plainDir, if set, holds a worker without the race detector, under which compiling a Go module for WebAssembly takes minutes.
var plainDir string

func TestMain(m *testing.M) {
	// Most of these tests wait rather than compute. A -parallel on the command line still wins.
	_ = flag.Set("test.parallel", "8")
	flag.Parse()
	status, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

func buildAndRun(m *testing.M) (status int, err error) {
	// A program with the race detector would otherwise sleep for a second as it exits.
	if err := os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE")); err != nil {
		return 0, err
	}
	// No test may reach the fleet of whoever runs it.
	for _, name := range []string{"SANDYARD_CREDS", "SANDYARD_HOME", "SANDYARD_CONFIG"} {
		_ = os.Unsetenv(name)
	}
	if binDir == "" {
		if binDir, err = os.MkdirTemp("", "sandyard-bin-"); err != nil {
			return 0, err
		}
		defer func() { _ = os.RemoveAll(binDir) }()
		if err := buildPrograms(); err != nil {
			return 0, err
		}
	}
	return m.Run(), nil
}

// buildPrograms never gives the guest the race detector, since it must be static.
func buildPrograms() error {
	const programs = "github.com/sandyard-project/sandyard/cmd/"
	if err := goBuild(binDir, "CGO_ENABLED=0", "-trimpath", programs+"..."); err != nil {
		return err
	}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		plainDir = filepath.Join(binDir, "plain")
		if err := os.Mkdir(plainDir, 0o755); err != nil {
			return err
		}
		if err := goBuild(plainDir, "CGO_ENABLED=0", "-trimpath", programs+"worker", programs+"guest", programs+"yardctl"); err != nil {
			return err
		}
		if err := goBuild(binDir, "CGO_ENABLED=1", "-race", programs+"worker", programs+"submit", programs+"gateway"); err != nil {
			return err
		}
	}
	return os.Chmod(binDir, 0o755)
}

func goBuild(dir, cgo string, args ...string) error {
	cmd := exec.Command("go", append([]string{"build", "-buildvcs=false", "-o", dir}, args...)...)
	cmd.Env = append(os.Environ(), cgo)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}
