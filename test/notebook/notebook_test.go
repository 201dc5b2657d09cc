//go:build notebook

// Package notebook runs the cells of cells.ipy in a real Jupyter kernel and in a context,
// with the same Python, and compares what they show. `make test-notebook` runs it.
package notebook

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestContext_ShowsWhatJupyterShows(t *testing.T) {
	t.Parallel()
	cells, python := readCells(t), rig.Notebook(t)
	awaitJupyter := startInJupyter(t, python, cells)
	inContext := runInContext(t, python, cells)
	inJupyter := awaitJupyter()

	for i, c := range cells {
		t.Run(c.name, func(t *testing.T) {
			got, want := inContext[i], inJupyter[i]
			// A cell that is broken would fail alike on both sides, and prove nothing.
			if raised := want.errorName != ""; raised != strings.HasPrefix(c.name, "error") {
				t.Fatalf("the cell does not do what its name says. Jupyter shows:\n%s", want)
			}
			if known, listed := differences[c.name]; listed {
				if got.String() == want.String() {
					t.Fatal("a context shows what Jupyter does; take the cell out of differences, and out of docs/notebooks.md")
				}
				known.change(&want)
			}
			if got.String() != want.String() {
				t.Errorf("%s\na context shows:\n%s\nwant:\n%s", c.source, got, want)
			}
		})
	}
}

func TestDifferences_HaveACellAndAreDocumented(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/notebooks.md")
	testfleet.Check(t, err)
	cells, text := readCells(t), strings.Join(strings.Fields(string(page)), " ")
	for name, known := range differences {
		if !slices.ContainsFunc(cells, func(c cell) bool { return c.name == name }) {
			t.Errorf("there is no cell %q", name)
		}
		if !strings.Contains(text, known.documented) {
			t.Errorf("docs/notebooks.md does not say %q, for the cell %q", known.documented, name)
		}
	}
}

type cell struct{ name, source string }

func readCells(t *testing.T) (cells []cell) {
	t.Helper()
	text, err := os.ReadFile("cells.ipy")
	testfleet.Check(t, err)
	for _, part := range strings.Split(string(text), "\n# %% ")[1:] {
		name, source, _ := strings.Cut(part, "\n")
		cells = append(cells, cell{name, strings.TrimRight(source, "\n")})
	}
	if len(cells) < 60 {
		t.Fatalf("cells.ipy has %d cells, want at least 60", len(cells))
	}
	return cells
}

// startInJupyter runs the cells outside any sandbox, with none of the user's settings. Its result waits for their end.
func startInJupyter(t *testing.T, python string, cells []cell) func() []outcome {
	t.Helper()
	script, err := filepath.Abs("kernel.py")
	testfleet.Check(t, err)
	var sources bytes.Buffer
	for _, c := range cells {
		testfleet.Check(t, json.NewEncoder(&sources).Encode(c.source))
	}
	cmd := exec.Command(python+"/bin/python", script)
	cmd.Dir, cmd.Stdin = t.TempDir(), &sources
	cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + python + "/bin:/usr/bin:/bin", "LANG=C.UTF-8"}
	kernel := providertest.Start(t, cmd)

	return func() (outcomes []outcome) {
		answers := json.NewDecoder(strings.NewReader(kernel.Wait().WantStatus(0).Stdout))
		for range cells {
			var answer kernelAnswer
			testfleet.Check(t, answers.Decode(&answer))
			outcomes = append(outcomes, answer.outcome(t))
		}
		return outcomes
	}
}

func runInContext(t *testing.T, python string, cells []cell) (outcomes []outcome) {
	t.Helper()
	config := fmt.Sprintf("profiles: {default: {path: [%q], policy: {fs_allow_read: [%q]}}}", python+"/bin", python)
	agent := providertest.NewFleet(t, os.Getenv("SANDYARD_TEST_BIN"), config).Client(t)
	// Jupyter too keeps a traceback out of stderr.
	options := client.Options{Context: "main", Env: map[string]string{wire.QuietExceptions: "1"}}
	for _, c := range cells {
		result, err := agent.Do(t.Context(), client.Code("python", c.source), options)
		if err != nil || result.Status != wire.StatusCompleted {
			t.Fatalf("the cell %q did not complete: %v, %+v", c.name, err, result)
		}
		outcomes = append(outcomes, contextOutcome(result))
	}
	return outcomes
}
