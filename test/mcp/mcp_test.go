//go:build mcp

// Package mcp tests `submit mcp` with the official TypeScript client, and real
// matplotlib and pandas in a local sandbox. `make test-mcp` runs it.
package mcp

import (
	"os"
	"os/exec"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

const config = `
profiles:
  default:
    policy:
      package_install: {allow: [pandas]}
`

func TestTypeScriptClient_DoesAWholeTask(t *testing.T) {
	bin := os.Getenv("SANDYARD_TEST_BIN")
	if bin == "" {
		t.Fatal("run this test with `make test-mcp`")
	}
	run(t, exec.CommandContext(t.Context(), "node_modules/.bin/tsc"))

	submit := providertest.NewFleet(t, bin, config).Command("submit")
	driver := exec.CommandContext(t.Context(), "node", "node_modules/.driver/driver.mjs", submit.Path)
	driver.Env = submit.Env
	run(t, driver)
}

func run(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v (test/mcp/with fetches what it needs)\n%s", cmd, err, output)
	}
	t.Logf("%s\n%s", cmd, output)
}
