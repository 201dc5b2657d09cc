// Package testbin builds the programs that tests run. All test packages share one
// folder of them, in which go build links a program only when its source has changed.
package testbin

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Variable names a folder of Sandyard's programs to test in place of freshly built ones.
const Variable = "SANDYARD_TEST_BIN"

// Programs returns the folder of Sandyard's programs.
func Programs() (string, error) {
	if dir := os.Getenv(Variable); dir != "" {
		return filepath.Abs(dir)
	}
	return Build("./cmd/...")
}

// Build returns the folder that has the programs of some main packages. A relative one is taken from the repository's root.
func Build(packages ...string) (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the repository: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(goMod)))
	dir := filepath.Join(root, ".tools", "test-bin")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}

	// The tests of several packages run at once, and must not write the same file.
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", dir, err)
	}

	// These are the settings of make build, whose compiled packages are then used again.
	cmd := exec.Command("go", append([]string{"build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", dir}, packages...)...)
	cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return dir, nil
}
