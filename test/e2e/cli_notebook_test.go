package e2e

import (
	"encoding/json"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// notebookFile saves code cells as Windows tools do, with a byte-order mark. The first is expected to raise.
func notebookFile(t *testing.T, sources ...string) string {
	t.Helper()
	cells := []any{map[string]any{"cell_type": "code", "source": "1 / 0", "metadata": map[string]any{"tags": []string{"raises-exception"}}}}
	for _, source := range sources {
		cells = append(cells, map[string]any{"cell_type": "code", "source": []string{source}})
	}
	file, err := json.Marshal(map[string]any{"nbformat": 4, "cells": cells})
	if err != nil {
		t.Fatal(err)
	}
	return writeFile(t, t.TempDir(), "a.ipynb", "\ufeff"+string(file)+"\r\n")
}

func TestNotebookFile(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, fleetPlainConfig)
	subtest(t, f, "each run has a new context, which ends", func(t *testing.T, s shell) {
		s.run("mkdir -p a/b").WantStatus(0)
		file := notebookFile(t, "%matplotlib inline\nprint('n' in dir())\nn = 6", "import os\nos.chdir('b')",
			"unclosed = open('n', 'w')\nunclosed.write(os.environ['K'])\nn * 7")
		for range 2 {
			s.submit("code", "--cwd", "a", "--env", "K=v", "--file", file).Want(0, "False\n42\n")
		}
		s.run("cat a/b/n").Want(0, "v")
	})
	subtest(t, f, "a failure stops it, and a named context stays", func(t *testing.T, s shell) {
		s = s.with("--context", "main")
		s.submit("code", "--file", notebookFile(t, "n = 1", "raise SystemExit(3)", "n = 2")).Want(3, "").WantInStderr("stopped at cell 3", "not run: 1")
		s.submit("code", "n").Want(0, "1\n")
	})
	subtest(t, f, "an id runs it once", func(t *testing.T, s shell) {
		file := notebookFile(t, "print(1, file=open('count', 'a'))")
		for range 2 {
			s.submit("code", "--id", "notebook", "--file", file).WantStatus(0)
		}
		s.run("cat count").Want(0, "1\n")
	})
	subtest(t, f, "refusals", func(t *testing.T, s shell) {
		s.wantRefusal(wire.CodeInvalidRequest, "code", "--file", writeFile(t, t.TempDir(), "a.ipynb", "print(1)"))
		s.wantRefusal(wire.CodeInvalidRequest, "code", "--detach", "--file", notebookFile(t))
	})
}
