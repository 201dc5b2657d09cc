//go:build mcp

package mcp

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

type object = map[string]any

// A relay is an official client in a process of its own, which makes the calls that it is sent.
type relay struct {
	t       *testing.T
	calls   io.Writer
	results *json.Decoder
}

// startRelay connects a client to a server, which is given as in a host's settings.
func startRelay(t *testing.T, cmd *exec.Cmd, server object) *relay {
	t.Helper()
	settings, err := json.Marshal(server)
	testfleet.Check(t, err)
	cmd.Args, cmd.Stderr = append(cmd.Args, string(settings)), os.Stderr
	calls, err := cmd.StdinPipe()
	testfleet.Check(t, err)
	results, err := cmd.StdoutPipe()
	testfleet.Check(t, err)
	testfleet.Check(t, cmd.Start())
	deadline := time.AfterFunc(3*providertest.Patience, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() {
		defer deadline.Stop()
		testfleet.Check(t, calls.Close())
		testfleet.Check(t, cmd.Wait())
	})
	return &relay{t: t, calls: calls, results: json.NewDecoder(results)}
}

// A result is a tool's.
type result struct {
	t          *testing.T
	IsError    bool
	Content    []struct{ Text string }
	Structured struct {
		Stdout, Content string
		ExitCode        int    `json:"exit_code"`
		Snapshot        string `json:"snapshot_id"`
	} `json:"structuredContent"`
}

func (r *relay) call(tool string, arguments object) result {
	r.t.Helper()
	testfleet.Check(r.t, json.NewEncoder(r.calls).Encode(object{"name": tool, "arguments": arguments}))
	got := result{t: r.t}
	if err := r.results.Decode(&got); err != nil {
		r.t.Fatalf("the client gave no result for %s %v: %v", tool, arguments, err)
	}
	return got
}

// text is what most hosts show the model.
func (r result) text() (text string) {
	for _, content := range r.Content {
		text += content.Text + "\n"
	}
	return text
}

// want requires that the tool did its work, with this exit code and these texts.
func (r result) want(exitCode int, texts ...string) result {
	r.t.Helper()
	if r.IsError || r.Structured.ExitCode != exitCode {
		r.t.Fatalf("want exit code %d and no error, got:\n%s", exitCode, r.text())
	}
	r.wantTexts(texts)
	return r
}

func (r result) wantError(texts ...string) {
	r.t.Helper()
	if !r.IsError {
		r.t.Fatalf("want a tool error, got:\n%s", r.text())
	}
	r.wantTexts(texts)
}

func (r result) wantTexts(texts []string) {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.text(), text) {
			r.t.Fatalf("want %q in the result, got:\n%s", text, r.text())
		}
	}
}
