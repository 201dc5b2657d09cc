package providertest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// A Process is a program that a test has started. It is killed when the test ends.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr transcript
	ended          chan struct{}
}

// Start starts cmd, and records those of its outputs that are not set.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, ended: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	must(t, cmd.Start())
	go func() {
		defer close(p.ended)
		_ = cmd.Wait() // ProcessState has the outcome
	}()
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	return p
}

// Signal sends the process a signal.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(signal))
}

// Await returns once the process has written text to its stdout.
func (p *Process) Await(text string) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("%q from %s", text, p.cmd), func() bool {
		select {
		case <-p.ended:
			p.Wait().WantInStdout(text)
			return true
		default:
			return strings.Contains(p.stdout.String(), text)
		}
	})
}

// Wait returns once the process has ended and its outputs are closed.
func (p *Process) Wait() Outcome {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(Patience):
		p.t.Fatalf("%.300s has not ended after %v; stderr: %s", p.cmd, Patience, &p.stderr)
	}
	o := Outcome{t: p.t, command: p.cmd.String(), Status: p.cmd.ProcessState.ExitCode(), Stdout: p.stdout.String(), Stderr: p.stderr.String()}
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		o.Status = 128 + int(status.Signal())
	}
	if crashed([]byte(o.Stderr)) {
		p.t.Errorf("%.300s:\n%s", p.cmd, o.Stderr)
	}
	return o
}

// crashed reports whether a Go program's stderr tells of a race or a panic.
var crashed = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )`).Match

// A transcript can be read while it is being written.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}
