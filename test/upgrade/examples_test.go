//go:build upgrade

package upgrade

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

const module = "github.com/sandyard-project/sandyard"

// run returns the output of a command that must succeed. It has no deadline of its own, since a first build takes minutes.
func run(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

// usersModule returns the folder of an empty module that requires this tree, and so can import only its public packages.
func usersModule(t *testing.T) string {
	t.Helper()
	repository, err := filepath.Abs("../..")
	testfleet.Check(t, err)
	dir := t.TempDir()
	run(t, repository, "cp", "go.mod", "go.sum", dir)
	run(t, dir, "go", "mod", "edit", "-module", "example.com/user", "-require", module+"@v0.0.0", "-replace", module+"="+repository)
	return dir
}

// releasedBlock returns the one fenced block of a released page that is of this kind and holds this text.
func releasedBlock(t *testing.T, page, kind, text string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(releasedSource, page))
	testfleet.Check(t, err)
	var blocks []string
	for _, match := range regexp.MustCompile("(?s)```"+kind+"\n(.*?)```").FindAllStringSubmatch(string(content), -1) {
		if strings.Contains(match[1], text) {
			blocks = append(blocks, match[1])
		}
	}
	if len(blocks) != 1 {
		t.Fatalf("%s has %d %s blocks with %q, want 1", page, len(blocks), kind, text)
	}
	return blocks[0]
}

// Its tests put it through the conformance suite, as docs/providers/custom.md shows.
func TestReleasedExamples_TheCustomWorkerPassesItsOwnTests(t *testing.T) {
	t.Parallel()
	dir := usersModule(t)
	run(t, releasedSource, "cp", "-R", "examples/custom-worker/.", dir)
	slow := "-skip=TestConformance/(Limits|Egress|Recovery|Output)" // the example of this tree is put through these
	if output := run(t, dir, "go", "test", "-count=1", "-v", slow, "."); !strings.Contains(output, "--- PASS: TestConformance ") {
		t.Errorf("the conformance suite did not run:\n%s", output)
	}
}

func TestReleasedExamples_TheDemoRuns(t *testing.T) {
	t.Parallel()
	// The demo checks the status of each step.
	if output := run(t, releasedSource, "env", "SANDYARD_BIN="+binDir, "sh", "examples/demo.sh"); !strings.Contains(output, "interfaces: ['lo']") {
		t.Errorf("the demo did not show an isolated sandbox:\n%s", output)
	}
}

func TestReleasedExamples_TheExtensionIsPromotedAndInvoked(t *testing.T) {
	t.Parallel()
	tool := filepath.Join(t.TempDir(), "words.wasm")
	run(t, releasedSource, "env", "GOOS=wasip1", "GOARCH=wasm", "go", "build", "-o", tool, "./examples/extension")
	f := providertest.NewFleet(t, binDir, "extensions: {enabled: true}")
	yardctl := func(args ...string) string {
		return providertest.Start(t, f.Command("yardctl", args...)).Wait().WantStatus(0).Stdout
	}
	f.Submit(t, "put", tool, "words.wasm").WantStatus(0)
	f.Submit(t, "promote", "words.wasm", "--name", "words").WantStatus(0)
	var questions []struct{ ID string }
	testfleet.Check(t, json.Unmarshal([]byte(yardctl("approvals", "--json")), &questions))
	for _, question := range questions {
		yardctl("approve", question.ID)
	}
	f.Submit(t, "invoke", "words", `{"text": "one two"}`).Want(0, "{\"words\":2}\n")
	// The refusal comes back through the host's functions.
	f.Submit(t, "invoke", "words", `{"url": "https://localhost/"}`).Want(1, "").WantInStderr("permission_denied")
}

func TestReleasedDocs_TheirGoCodeBuildsAndRuns(t *testing.T) {
	t.Parallel()
	const program = `package main

import (
	"context"
	"fmt"
	"strings"

	"%[1]s/pkg/client"
	"%[1]s/pkg/guard"
)

%[2]s
var rule guard.Rule = pinnedOnly

func main() {
	ctx := context.Background()
	%[3]s
	fmt.Printf("%%s %%q %%v\n", result.Status, result.Stdout, err)
}
`
	dir := usersModule(t)
	source := fmt.Sprintf(program, module, releasedBlock(t, "docs/policy.md", "go", "pinnedOnly"), releasedBlock(t, "README.md", "go", "client.Connect"))
	testfleet.Check(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(source), 0o644))
	run(t, dir, "go", "build", "-ldflags=-s -w", "-o", "agent")

	agent := exec.Command(filepath.Join(dir, "agent"))
	agent.Env = providertest.NewFleet(t, binDir, "", "PATH="+binDir+":/usr/bin:/bin").Command("submit").Env
	providertest.Start(t, agent).Wait().Want(0, "completed \"42\\n\" <nil>\n")
}

func TestReleasedDocs_TheQuickStartRuns(t *testing.T) {
	t.Parallel()
	checkout := t.TempDir()
	testfleet.Check(t, os.Symlink(binDir, filepath.Join(checkout, "bin")))
	testfleet.Check(t, os.WriteFile(filepath.Join(checkout, "README.md"), []byte("one\ntwo\n"), 0o644))
	shell := exec.Command("sh", "-ec", releasedBlock(t, "README.md", "sh", "bin/submit"))
	shell.Dir, shell.Env = checkout, providertest.NewFleet(t, binDir, "").Command("submit").Env
	providertest.Start(t, shell).Wait().Want(0, "hello\nHELLO\n\n2 docs/README.md\n")
}
