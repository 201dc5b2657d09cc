// Package e2e tests the whole path: real programs, real NATS, real sandboxes.
package e2e

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testbin"
)

const (
	binVariable = testbin.Variable
	// raceVariable names a folder that has some of the programs again, with the race detector.
	raceVariable = "SANDYARD_TEST_RACE_BIN"
)

// Each folder holds all the programs, and any user can run them.
var (
	// plainDir is for tests that compute much, or measure memory.
	plainDir string
	// raceDir is for the workers of a fleet whose NATS server is another process, where the detector costs little.
	// Without raceVariable it is plainDir.
	raceDir string
	// binDir is for all else. It is raceDir under go test -race, and otherwise plainDir.
	binDir string
)

func TestMain(m *testing.M) {
	// Most of these tests wait rather than compute. A -parallel on the command line still wins.
	_ = flag.Set("test.parallel", "8")
	flag.Parse()
	if err := setUpAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func setUpAndRun(m *testing.M) error {
	built, err := testbin.Programs()
	if err != nil {
		return err
	}
	copies, err := os.MkdirTemp("", "sandyard-bin-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(copies) }()
	plainDir = filepath.Join(copies, "plain")
	raceDir, binDir = plainDir, plainDir
	err = errors.Join(os.Chmod(copies, 0o755), copyPrograms(plainDir, built))
	if withRace := os.Getenv(raceVariable); withRace != "" {
		raceDir = filepath.Join(copies, "race")
		err = errors.Join(err, copyPrograms(raceDir, withRace, built))
	}
	if hasRaceDetector() {
		binDir = raceDir
	}

	// A program with the race detector would otherwise sleep for a second as it exits.
	err = errors.Join(err, os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE")))
	// No test may reach the fleet of whoever runs it, and one that starts this program again hands it binDir alone.
	for _, name := range []string{"SANDYARD_CREDS", "SANDYARD_HOME", "SANDYARD_CONFIG", raceVariable} {
		err = errors.Join(err, os.Unsetenv(name))
	}
	if err == nil {
		m.Run()
	}
	return err
}

// copyPrograms takes each program from the first of the sources that has it.
func copyPrograms(dir string, sources ...string) error {
	install := exec.Command("install", "-m", "755")
	for _, name := range []string{"submit", "worker", "guest", "yardctl", "gateway"} {
		i := slices.IndexFunc(sources, func(source string) bool {
			_, err := os.Stat(filepath.Join(source, name))
			return err == nil
		})
		if i < 0 {
			return fmt.Errorf("there is no %s in %q", name, sources)
		}
		install.Args = append(install.Args, filepath.Join(sources[i], name))
	}
	install.Args, install.Stderr = append(install.Args, dir), os.Stderr
	return errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755), install.Run())
}

func hasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
