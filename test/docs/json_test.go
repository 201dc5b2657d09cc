package docs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// checkJSON tells what a block is by the keys of its first object.
func checkJSON(t *testing.T, text string) error {
	var first map[string]json.RawMessage
	if err := json.NewDecoder(strings.NewReader(text)).Decode(&first); err != nil {
		return err
	}
	switch {
	case first["op"] != nil:
		return checkBatch(t, text)
	case !json.Valid([]byte(text)):
		return errors.New("there is more than one JSON value")
	case first["task"] != nil:
		return checkResult(t, first)
	case first["mcpServers"] != nil:
		return checkMCPSettings(t, first["mcpServers"])
	case first["servers"] != nil: // as VS Code has them
		return checkMCPSettings(t, first["servers"])
	case first["tenant"] != nil:
		return decodeStrictly([]byte(text), &audit.Record{})
	case first["modified"] != nil:
		return decodeStrictly([]byte(text), &wire.FileEntry{})
	}
	return errors.New("no check knows this JSON; add one to checkJSON")
}

func decodeStrictly(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

// dryRunConfig lets the guard pass an install, and gives it no network.
const dryRunConfig = `
profiles:
  default:
    policy: {package_install: {ecosystems: [python, node]}}
    local: {package_installers: {python: [pip, install], node: [npm, install]}}
`

func checkBatch(t *testing.T, text string) (faults error) {
	cmd := newFleet(t, dryRunConfig).Command("submit", "batch")
	cmd.Dir, cmd.Stdin = t.TempDir(), strings.NewReader(text)
	results := providertest.Start(t, cmd).Wait().Stdout // each line is judged below
	if got, want := strings.Count(results, "\n"), strings.Count(text, "\n"); got != want {
		return fmt.Errorf("%d results for %d lines", got, want)
	}
	for line := range strings.Lines(results) {
		var result struct {
			Status   wire.Status
			ExitCode int `json:"exit_code"`
		}
		must(t, json.Unmarshal([]byte(line), &result))
		if result.Status != wire.StatusCompleted || result.ExitCode != 0 {
			faults = errors.Join(faults, fmt.Errorf("a line did not succeed: %s", line))
		}
	}
	return faults
}

func checkResult(t *testing.T, shown map[string]json.RawMessage) error {
	var actual map[string]json.RawMessage
	must(t, json.Unmarshal([]byte(newFleet(t, "{}").Submit(t, "run", "--json", "--", "echo hi").WantStatus(0).Stdout), &actual))
	if got, want := slices.Sorted(maps.Keys(shown)), slices.Sorted(maps.Keys(actual)); !slices.Equal(got, want) {
		return fmt.Errorf("the result has the keys %v, and a real one %v", got, want)
	}
	return nil
}

func checkMCPSettings(t *testing.T, data []byte) error {
	var servers map[string]struct {
		Type, Command string
		Args          []string
		Env           map[string]string
	}
	err := decodeStrictly(data, &servers)
	for _, server := range servers {
		if !isProduct(server.Command) {
			return fmt.Errorf("%q is none of %v", server.Command, products)
		}
		err = errors.Join(err, parseCommandLine(t, append([]string{server.Command}, server.Args...)))
	}
	return err
}
