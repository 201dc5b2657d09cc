//go:build mcp

// Package mcp tests the MCP server with the official TypeScript and Python clients, and
// real git, matplotlib and pandas in a local sandbox. `make test-mcp` runs it.
package mcp

import (
	"fmt"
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

var bin = os.Getenv("SANDYARD_TEST_BIN")

func TestMain(m *testing.M) {
	if output, err := exec.Command("node_modules/.bin/tsc").CombinedOutput(); err != nil || bin == "" {
		fmt.Fprintf(os.Stderr, "run these tests with `make test-mcp`, which fetches what they need; tsc: %v\n%s", err, output)
		os.Exit(1)
	}
	m.Run()
}

func TestTypeScriptClient_DoesAWholeTask(t *testing.T) {
	t.Parallel()
	submit := providertest.NewFleet(t, bin, config).Command("submit")
	driver := exec.CommandContext(t.Context(), "node", "node_modules/.driver/driver.mjs", submit.Path)
	driver.Env = submit.Env
	output, err := driver.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", driver, err, output)
	}
}
