package docs

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var products = []string{"submit", "worker", "yardctl", "gateway"}

// parsers returns a folder of the programs, built so that each can be told to parse
// its command line and exit. Their flags are in main packages, which no test can import.
var parsers = sync.OnceValues(func() (string, error) {
	const original = "\nfunc Parse("
	path, renamed, overlay := filepath.Join(root, "internal/common/cli/cli.go"), filepath.Join(scratch, "cli.go"), filepath.Join(scratch, "overlay.json")
	source, err := os.ReadFile(path)
	if err != nil || !strings.Contains(string(source), original) {
		return "", errors.Join(err, fmt.Errorf("%s has no Parse to replace", path))
	}
	replace, _ := json.Marshal(map[string]any{"Replace": map[string]string{ // only strings
		path: renamed, filepath.Join(root, "internal/common/cli/parse_only.go"): filepath.Join(root, "test/docs/testdata/parse.go"),
	}})
	if err := errors.Join(
		os.WriteFile(renamed, []byte(strings.Replace(string(source), original, "\nfunc realParse(", 1)), 0o600),
		os.WriteFile(overlay, replace, 0o600),
	); err != nil {
		return "", err
	}
	dir := filepath.Join(scratch, "bin")
	_, err = goTool("build", "-ldflags=-s -w", "-overlay", overlay, "-o", dir+"/", "./cmd/...")
	return dir, err
})

func parseOnly(dir, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(dir, program), args...)
	cmd.Env = []string{"DOCS_PARSE_ONLY=1"}
	return cmd
}

// commandFlags maps each command, such as "yardctl keys add", to its flags.
var commandFlags = sync.OnceValues(func() (flags map[string][]string, err error) {
	dir, err := parsers()
	if err != nil {
		return nil, err
	}
	for _, program := range products {
		output, err := parseOnly(dir, program, "?").Output()
		if err == nil {
			err = json.Unmarshal(output, &flags)
		}
		if err != nil {
			return nil, fmt.Errorf("list the commands of %s: %w", program, err)
		}
	}
	return flags, nil
})

// parseCommandLine takes one of the products, and its arguments.
func parseCommandLine(t *testing.T, words []string) error {
	_, err := commandFlags() // its answer shows that parseOnly runs nothing
	must(t, err)
	dir, _ := parsers()
	if output, err := parseOnly(dir, filepath.Base(words[0]), words[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(words, " "), err, strings.TrimSpace(string(output)))
	}
	return nil
}
