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

// Patience bounds every wait of a test. It is long, so that a busy machine fails none.
const Patience = 90 * time.Second

// Eventually polls until done reports true, and fails the test after Patience.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", Patience, what)
		}
	}
}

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

// An Outcome is how a program ended. Its Want methods end the test if they are not met.
type Outcome struct {
	// Status is 128+N after signal N.
	Status         int
	Stdout, Stderr string

	t       testing.TB
	command string
}

// String describes the outcome, for a test's failure.
func (o Outcome) String() string {
	return fmt.Sprintf("%.300s\nstatus: %d\nstdout: %.1000q\nstderr: %.1000q", o.command, o.Status, o.Stdout, o.Stderr)
}

func (o Outcome) require(met bool, format string, args ...any) Outcome {
	o.t.Helper()
	if !met {
		o.t.Fatalf("%v\nwant %s", o, fmt.Sprintf(format, args...))
	}
	return o
}

// WantStatus requires an exit status.
func (o Outcome) WantStatus(status int) Outcome {
	o.t.Helper()
	return o.require(o.Status == status, "status %d", status)
}

// Want requires an exit status, and exactly this stdout.
func (o Outcome) Want(status int, stdout string) Outcome {
	o.t.Helper()
	return o.require(o.Status == status && o.Stdout == stdout, "status %d and stdout %.1000q", status, stdout)
}

// WantInStdout requires each text somewhere in stdout.
func (o Outcome) WantInStdout(texts ...string) Outcome {
	o.t.Helper()
	for _, text := range texts {
		o.require(strings.Contains(o.Stdout, text), "%q in stdout", text)
	}
	return o
}

// WantInStderr requires each text somewhere in stderr.
func (o Outcome) WantInStderr(texts ...string) Outcome {
	o.t.Helper()
	for _, text := range texts {
		o.require(strings.Contains(o.Stderr, text), "%q in stderr", text)
	}
	return o
}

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
