package rig

import (
	"path/filepath"
	"testing"
)

// Notebook returns the real path of the Python environment that has Jupyter and the official MCP client.
// The test must be in a folder of test/.
func Notebook(t testing.TB) string {
	t.Helper()
	folder, err := filepath.Abs("../../.tools/notebook")
	if err == nil {
		folder, err = filepath.EvalSymlinks(folder)
	}
	if err != nil {
		t.Fatalf("%v; `make .tools/notebook` fetches it", err)
	}
	return folder
}
