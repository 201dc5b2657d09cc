package hosttest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var lastSeq atomic.Uint64

// A Box is an open sandbox whose failures end the test.
type Box struct {
	providers.Sandbox
	t testing.TB
}

// Open opens a sandbox, and closes it when the test ends.
func Open(t testing.TB, p providers.Provider, ref providers.Ref) Box {
	t.Helper()
	s, err := p.Open(t.Context(), ref)
	Must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return Box{Sandbox: s, t: t}
}

// Job returns a job that is later than all before it.
func Job(request wire.ExecutionRequest) providers.Job {
	job := providers.Job{Seq: lastSeq.Add(1), Request: &request, Timeout: WaitTimeout}
	if request.Input != nil {
		job.Input = func(offset int64) io.ReadCloser { return io.NopCloser(bytes.NewReader(request.Input[offset:])) }
	}
	return job
}

// Command returns a job for the shell.
func Command(command string) providers.Job {
	return Job(wire.ExecutionRequest{Op: wire.OpRun, Command: command})
}

// An Outcome is all that a job gave.
type Outcome struct {
	providers.Exit
	Stdout, Stderr string
}

func (o Outcome) String() string {
	return fmt.Sprintf("%s %d, error %v, notices %v, stdout %.2000q, stderr %.2000q", o.Status, o.Code, o.Error, o.Notices, o.Stdout, o.Stderr)
}

// Do runs a job to its end. It gathers the output, unless the job has its own Stdout.
func (b Box) Do(job providers.Job) Outcome {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), 2*WaitTimeout)
	defer cancel()
	var stdout, stderr gathered
	if job.Stderr = &stderr; job.Stdout == nil {
		job.Stdout = &stdout
	}
	exit, err := b.Run(ctx, job)
	Must(b.t, err)
	return Outcome{Exit: exit, Stdout: stdout.String(), Stderr: stderr.String()}
}

// OK runs a job that must succeed, and returns its stdout.
func (b Box) OK(job providers.Job) string {
	b.t.Helper()
	o := b.Do(job)
	if o.Status != wire.StatusCompleted || o.Code != 0 {
		b.t.Fatalf("%.200s%s: %v", job.Request.Command, job.Request.Path, o)
	}
	return o.Stdout
}

// Want runs a command that must succeed and print want.
func (b Box) Want(command, want string) {
	b.t.Helper()
	if got := b.OK(Command(command)); got != want {
		b.t.Errorf("%.200s printed %q, want %q", command, got, want)
	}
}

// Abandon starts a job, and lets go of the sandbox at its first output.
func (b Box) Abandon(job providers.Job) {
	b.t.Helper()
	ctx, cancel := context.WithCancel(b.t.Context())
	job.Stdout = OnOutput(cancel)
	if exit, err := b.Run(ctx, job); err == nil {
		b.t.Fatalf("Run = %+v, want it interrupted", exit)
	}
	Must(b.t, b.Close())
}

type gathered struct{ bytes.Buffer }

func (g *gathered) WriteAt(p []byte, _ int64) (int, error) { return g.Write(p) }

// A Watcher keeps output as a worker does.
type Watcher struct {
	*process.Capture
	first func()
}

// OnOutput returns a Watcher that calls first before it takes its first bytes.
func OnOutput(first func()) Watcher {
	return Watcher{Capture: process.NewCapture(wire.MaxOutputBytes), first: sync.OnceFunc(first)}
}

// WriteAt implements io.WriterAt.
func (w Watcher) WriteAt(p []byte, offset int64) (int, error) {
	w.first()
	return w.Capture.WriteAt(p, offset)
}

// Require skips the test if the sandbox lacks a program, or fails it if $CI is true.
func (b Box) Require(program string) {
	b.t.Helper()
	if b.Do(Command("command -v "+program)).Code == 0 {
		return
	}
	if os.Getenv("CI") == "true" {
		b.t.Fatalf("the sandbox has no %s", program)
	}
	b.t.Skipf("the sandbox has no %s", program)
}
