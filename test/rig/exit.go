package rig

import (
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
)

// AwaitExit returns the status of a worker that ends by itself.
func (w *Worker) AwaitExit() int {
	w.t.Helper()
	cmd := w.cmd
	w.cmd = nil
	late := time.AfterFunc(testfleet.Timeout, func() { _ = cmd.Process.Kill() })
	_ = cmd.Wait() // its state says how it ended
	if !late.Stop() {
		w.t.Fatalf("worker %s did not exit within %v", w.ID(), testfleet.Timeout)
	}
	return cmd.ProcessState.ExitCode()
}

// UseCredentials names the file for the next Start.
func (w *Worker) UseCredentials(path string) { w.credentials = path }
