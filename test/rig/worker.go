// Package rig starts a fleet's real processes on loopback, and stops them when the test ends.
package rig

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/local"
)

// A Worker is a node's state directory, and the `worker run` process that has it now.
type Worker struct {
	// Bin is the folder of the programs, and Env further variables, for the next Start. Flags are those of its `worker run`.
	Bin        string
	Env, Flags []string

	t                 testing.TB
	home, credentials string
	cmd               *exec.Cmd
}

// NewWorker makes a node that has yet to start. Its log fails the test if it shows a race or a panic.
func NewWorker(t testing.TB, bin, credentials string) *Worker {
	w := &Worker{Bin: bin, t: t, home: t.TempDir(), credentials: credentials}
	t.Cleanup(w.remove)
	return w
}

// Start returns once the worker has joined.
func (w *Worker) Start(config string) *Worker {
	w.t.Helper()
	joined, earlier := w.Count("ready"), len(w.Log())
	w.cmd = w.Command(config, append([]string{"run"}, w.Flags...)...)
	startLogged(w.t, w.cmd, filepath.Join(w.home, "log"))
	testfleet.Await(w.t, "the worker to join", func() bool {
		if log := w.Log()[earlier:]; strings.Contains("\n"+log, "\nworker: ") {
			w.t.Fatal(log)
		}
		return w.Count("ready") > joined
	})
	return w
}

// Command writes the node's configuration, and returns a subcommand of the worker program that reads it.
func (w *Worker) Command(config string, args ...string) *exec.Cmd {
	w.t.Helper()
	cmd := exec.Command(filepath.Join(w.Bin, "worker"), append(args, "--config", w.configure(config))...)
	cmd.Env = append([]string{
		"SANDYARD_HOME=" + w.home, "SANDYARD_CREDS=" + w.credentials, "PATH=" + os.Getenv("PATH"), "GORACE=" + os.Getenv("GORACE"),
	}, w.Env...)
	return cmd
}

func (w *Worker) configure(config string) (path string) {
	w.t.Helper()
	path = filepath.Join(w.home, "config.yaml")
	testfleet.Check(w.t, os.WriteFile(path, []byte(config), 0o600))
	return path
}

// Reload writes the configuration, sends SIGHUP, and returns whether the worker has taken it or refused it.
func (w *Worker) Reload(config string) (taken bool) {
	w.t.Helper()
	w.configure(config)
	reloaded, refused := w.Count("reloaded"), w.Count("reload_refused")
	w.Signal(syscall.SIGHUP)
	testfleet.Await(w.t, "the reload", func() bool { return w.Count("reloaded") > reloaded || w.Count("reload_refused") > refused })
	return w.Count("reloaded") > reloaded
}

func startLogged(t testing.TB, cmd *exec.Cmd, path string) {
	t.Helper()
	log, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	testfleet.Check(t, err)
	defer log.Close()
	cmd.Stderr = log
	testfleet.Check(t, cmd.Start())
}

// Signal waits for the worker to exit after SIGKILL and SIGTERM.
func (w *Worker) Signal(sig syscall.Signal) {
	w.t.Helper()
	testfleet.Check(w.t, w.cmd.Process.Signal(sig))
	if sig == syscall.SIGSTOP { // on a busy machine, threads run on for a while after the signal
		_, err := syscall.Wait4(w.cmd.Process.Pid, nil, syscall.WUNTRACED, nil)
		testfleet.Check(w.t, err)
	}
	if sig == syscall.SIGKILL || sig == syscall.SIGTERM {
		if err := w.cmd.Wait(); err != nil && sig == syscall.SIGTERM {
			w.t.Errorf("the worker did not exit cleanly: %v", err)
		}
		w.cmd = nil
	}
}

// Wait returns once a worker that is leaving has exited.
func (w *Worker) Wait() {
	w.t.Helper()
	testfleet.Check(w.t, w.cmd.Wait())
	w.cmd = nil
}

// PID returns the running worker's.
func (w *Worker) PID() int { return w.cmd.Process.Pid }

// NodeDir returns the folder of the node's state.
func (w *Worker) NodeDir() string { return filepath.Join(w.home, "node") }

// ID returns the node's.
func (w *Worker) ID() string {
	id, _ := os.ReadFile(filepath.Join(w.NodeDir(), "id"))
	return string(bytes.TrimSpace(id))
}

// Log returns that of all the node's starts.
func (w *Worker) Log() string {
	log, _ := os.ReadFile(filepath.Join(w.home, "log"))
	return string(log)
}

// Count counts one event in the log.
func (w *Worker) Count(event string) int { return strings.Count(w.Log(), `"event":"`+event+`"`) }

// URL returns where a worker with worker.listen first served its metrics.
func (w *Worker) URL() string {
	return "http://" + regexp.MustCompile(`"address":"([^"]+)"`).FindStringSubmatch(w.Log())[1]
}

// Provider reaches the node's sandboxes from outside the worker.
func (w *Worker) Provider() providers.Provider {
	w.t.Helper()
	p, err := local.New(testfleet.Context(w.t), providers.Settings{
		Owner: w.ID(), StateDir: filepath.Join(w.NodeDir(), "local"), Guest: filepath.Join(w.Bin, "guest"), Decode: func(any) error { return nil },
	})
	testfleet.Check(w.t, err)
	return p
}

// Sandboxes lists the node's, awake or not.
func (w *Worker) Sandboxes() []providers.Listing {
	w.t.Helper()
	list, err := w.Provider().List(testfleet.Context(w.t))
	testfleet.Check(w.t, err)
	return list
}

func (w *Worker) remove() {
	if w.cmd != nil {
		w.Signal(syscall.SIGKILL)
	}
	provider := w.Provider()
	for _, sandbox := range w.Sandboxes() {
		testfleet.Check(w.t, provider.Destroy(testfleet.Context(w.t), sandbox.Handle))
	}
	if log := w.Log(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic") {
		w.t.Errorf("the log of worker %s:\n%s", w.ID(), log)
	} else if w.t.Failed() {
		w.t.Logf("the end of the log of worker %s:\n%s", w.ID(), log[max(0, len(log)-6000):])
	}
}
