//go:build limits && linux

// Package limits tries each documented limit, at it and one over, on programs whose memory is capped.
package limits

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

// What each program may map as data. One that asks for more dies, which fails its test.
const clientMemory, workerMemory = 256 * MiB, 256 * MiB

const KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30

const config = `
extensions: {enabled: true}
profiles:
  default:
    policy: {package_install: {}}
    local: {package_installers: {python: ["false"]}}
`

var binDir = os.Getenv("SANDYARD_TEST_BIN")

func TestMain(m *testing.M) {
	if !filepath.IsAbs(binDir) {
		fmt.Fprintln(os.Stderr, "SANDYARD_TEST_BIN is not the programs' absolute path; `make test-limits` sets it")
		os.Exit(1)
	}
	m.Run()
}

// capped returns a folder of programs that start under RLIMIT_DATA, which binds root too.
func capped(t *testing.T, memory int) string {
	dir := t.TempDir()
	for _, name := range []string{"submit", "worker", "gateway"} {
		script := fmt.Sprintf("#!/bin/sh\nulimit -d %d && exec \"$0.real\" \"$@\"\n", memory/KiB)
		testfleet.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(script), 0o755))
		testfleet.Check(t, os.Symlink(filepath.Join(binDir, name), filepath.Join(dir, name+".real")))
	}
	testfleet.Check(t, os.Symlink(filepath.Join(binDir, "guest"), filepath.Join(dir, "guest")))
	return dir
}

// A fleet has one capped worker, and an agent with a capped client.
type fleet struct {
	*testfleet.Fleet
	t          *testing.T
	bin, agent string
}

// start is not for parallel tests: a script cannot run while another fork holds it open for writing.
func start(t *testing.T, config string) *fleet {
	f := &fleet{Fleet: testfleet.Start(t), t: t, bin: capped(t, clientMemory)}
	f.agent = f.Agent("ada").Path
	rig.NewWorker(t, capped(t, workerMemory), f.Worker.Path).Start(config)
	return f
}

func (f *fleet) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(f.bin, program), args...)
	cmd.Env = append(os.Environ(), creds.Variable+"="+f.agent, "SANDYARD_HOME="+f.t.TempDir())
	return cmd
}

func (f *fleet) feed(stdin io.Reader, args ...string) providertest.Outcome {
	f.t.Helper()
	cmd := f.command("submit", args...)
	cmd.Stdin = stdin
	return providertest.Start(f.t, cmd).Wait()
}

func (f *fleet) submit(args ...string) providertest.Outcome {
	f.t.Helper()
	return f.feed(nil, args...)
}

func (f *fleet) check(config string) providertest.Outcome {
	f.t.Helper()
	return providertest.Start(f.t, f.command("worker", "check", "--config", f.file(config))).Wait()
}

// file returns the path of a new one, alone in its folder.
func (f *fleet) file(content string) string {
	path := filepath.Join(f.t.TempDir(), "file")
	testfleet.Check(f.t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// zeros is file for one that takes no room.
func (f *fleet) zeros(size int64) string {
	path := f.file("")
	testfleet.Check(f.t, os.Truncate(path, size))
	return path
}

// wantTooLarge requires a refusal that names its limit.
func wantTooLarge(t *testing.T, o providertest.Outcome, limit string) {
	t.Helper()
	o.WantStatus(125).WantInStderr(string(wire.CodeTooLarge), limit)
}

type result struct {
	Stdout, Stderr string
	StdoutDropped  int `json:"stdout_dropped"`
	StderrDropped  int `json:"stderr_dropped"`
	Outputs        []wire.Display
}

func resultOf(t *testing.T, o providertest.Outcome) (r result) {
	t.Helper()
	testfleet.Check(t, json.Unmarshal([]byte(o.WantStatus(0).Stdout), &r))
	return r
}
