// Package docs holds every Markdown page to the product. A fenced block is checked by its kind:
//
//	sh        parsed, and run on a local fleet as far as run_test.go finds that safe
//	synopsis  a command on each line, with [options] and (alternatives | such as these)
//	yaml      a worker's configuration, or RBAC rules
//	json      batch lines, a result, an audit record, a file entry or MCP settings
//	go        type-checked, or an excerpt of a file
//	js        uses only what make test-gateway runs
//	mermaid   a state diagram, in which each state has a way in and a way out
//	text      a diagram or a formula; a line that starts with a command is parsed
//
// In an sh block, a line may end in "# prints TEXT" or "# exits STATUS". The
// comment <!-- not run: REASON --> on the line before a block has it only parsed.
package docs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const module = "github.com/sandyard-project/sandyard"

var (
	root    string // of the repository
	scratch string // for what the tests build
)

func TestMain(m *testing.M) {
	if err := setUpAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func setUpAndRun(m *testing.M) (err error) {
	if root, err = filepath.Abs("../.."); err != nil {
		return err
	}
	if scratch, err = os.MkdirTemp("", "sandyard-docs-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	if err := os.Chmod(scratch, 0o755); err != nil { // a root worker starts the guest as another user
		return err
	}
	m.Run()
	return nil
}

// programs returns the folder of the programs under test. The parsers serve, since linking them all again takes seconds.
func programs() (string, error) {
	if bin := os.Getenv("SANDYARD_TEST_BIN"); bin != "" {
		return filepath.Abs(bin)
	}
	return parsers()
}

// goTool uses the settings of make build, and so its compiled packages.
func goTool(verb string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command("go", append([]string{verb, "-trimpath", "-buildvcs=false"}, args...)...)
	cmd.Dir, cmd.Env, cmd.Stderr = root, append(os.Environ(), "CGO_ENABLED=0"), &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return string(output), nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// read takes a path from the repository's root.
func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(root, path))
	must(t, err)
	return string(data)
}
