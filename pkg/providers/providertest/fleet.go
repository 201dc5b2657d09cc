package providertest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/localfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
)

// A Fleet is a local fleet with a state directory and a configuration of its
// own. It starts at its first use, as a user's does. Parallel subtests may share one.
type Fleet struct {
	// Home is the state directory, and Config the configuration's path. Either
	// may be changed before the first use.
	Home, Config string

	bin string
	env []string

	mu     sync.Mutex
	client *client.Client
}

// NewFleet takes the folder of the programs, the text of a configuration, and
// NAME=VALUE pairs for the programs' environment. An empty value unsets one of Sandyard's own.
//
// When the test ends, the fleet and its sandboxes are stopped and its state
// directory is removed. The test fails if the worker crashed or reported a race.
func NewFleet(t testing.TB, bin, config string, env ...string) *Fleet {
	t.Helper()
	bin, err := filepath.Abs(bin)
	must(t, err)
	dir := t.TempDir()
	f := &Fleet{Home: filepath.Join(dir, "state"), Config: filepath.Join(dir, "config.yaml"), bin: bin, env: env}
	f.Configure(t, config)
	t.Cleanup(func() {
		f.disconnect()
		f.Worker(t, "stop").WantStatus(0)
		if t.Failed() {
			log, _ := os.ReadFile(f.local().LogPath())
			t.Logf("the end of worker.log:\n%s", log[max(0, len(log)-4096):])
		}
		must(t, removeTree(dir)) // TempDir could not
	})
	return f
}

func (f *Fleet) local() localfleet.Fleet { return localfleet.Fleet{Home: f.Home} }

// Configure replaces the configuration. The next program to connect reloads the fleet.
func (f *Fleet) Configure(t testing.TB, config string) {
	t.Helper()
	must(t, statedir.Write(f.Config, []byte(config)))
}

// Command prepares one of the programs to use this fleet. Start runs it.
func (f *Fleet) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(f.bin, program), args...)
	cmd.Env = slices.Concat(os.Environ(), []string{
		creds.Variable + "=", statedir.HomeVariable + "=" + f.Home, statedir.ConfigVariable + "=" + f.Config,
	}, f.env)
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(pair string) bool { // the programs refuse an empty one
		name, value, _ := strings.Cut(pair, "=")
		return value == "" && strings.HasPrefix(name, "SANDYARD_")
	})
	return cmd
}

// Submit runs the submit program to its end.
func (f *Fleet) Submit(t testing.TB, args ...string) Outcome {
	t.Helper()
	return Start(t, f.Command("submit", args...)).Wait()
}

// Worker runs the worker program to its end.
func (f *Fleet) Worker(t testing.TB, args ...string) Outcome {
	t.Helper()
	outcome := Start(t, f.Command("worker", args...)).Wait()
	f.checkStderr(t)
	return outcome
}

// Client returns the one client of the fleet, which the Fleet closes.
func (f *Fleet) Client(t testing.TB) *client.Client {
	t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.client == nil {
		local := client.LocalFleet{Home: f.Home, Config: f.Config, Worker: filepath.Join(f.bin, "worker"), Env: f.env}
		c, err := client.Connect(context.Background(), client.Config{Local: local})
		must(t, err)
		f.client = c
	}
	return f.client
}

// disconnect closes the client, so that nothing starts the fleet again until its next use.
func (f *Fleet) disconnect() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.client != nil {
		f.client.Close()
		f.client = nil
	}
}

// WorkerPID returns zero if the fleet is not running.
func (f *Fleet) WorkerPID() int {
	pid, _ := f.local().Running()
	return pid
}

// KillWorker kills the fleet with SIGKILL, and returns once it has gone. A
// client that is waiting for a result may have started it again by then.
func (f *Fleet) KillWorker(t testing.TB) {
	t.Helper()
	f.checkStderr(t)
	pid := f.WorkerPID()
	if pid == 0 {
		t.Fatal("there is no worker to kill")
	}
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	Eventually(t, "the worker to die", func() bool { return f.WorkerPID() != pid })
}

// checkStderr must come before a restart, which empties the file.
func (f *Fleet) checkStderr(t testing.TB) {
	t.Helper()
	if said, _ := os.ReadFile(f.local().StderrPath()); crashed(said) {
		t.Errorf("the worker's stderr:\n%s", said)
	}
}

// Log returns the records of worker.log with this "event", or with "" all of them.
func (f *Fleet) Log(t testing.TB, event string) []map[string]any {
	t.Helper()
	log, err := os.ReadFile(f.local().LogPath())
	if !errors.Is(err, fs.ErrNotExist) {
		must(t, err)
	}
	var records []map[string]any
	for line := range bytes.Lines(log[:bytes.LastIndexByte(log, '\n')+1]) {
		var record map[string]any
		if err := json.Unmarshal(line, &record); err != nil {
			t.Fatalf("worker.log has the line %q: %v", line, err)
		}
		if event == "" || record["event"] == event {
			records = append(records, record)
		}
	}
	return records
}
