package server

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A job is one run of a program. It needs no worker to reach its end.
type job struct {
	seq       uint64
	input     input
	output    *output
	cancelled chan struct{}
	cancel    func()
}

func newJob(seq uint64) *job {
	cancelled := make(chan struct{})
	return &job{seq: seq, output: newOutput(), cancelled: cancelled, cancel: sync.OnceFunc(func() { close(cancelled) })}
}

func (j *job) run(options *Options, spec *stream.Job) stream.Exit {
	stderr := func(p []byte) { j.output.write(stream.EventStderr, p) }
	switch {
	case spec.Cancelled, spec.Collect:
		return stream.Exit{Status: wire.StatusCancelled, Unstarted: true}
	case spec.Program.File != nil:
		return j.runFileOp(options, spec)
	case spec.Program.Repair != nil:
		return j.runRepairable(options, spec, stderr)
	default:
		return j.runProgram(options, spec, stderr)
	}
}

// runProgram returns when the program has ended and its output has been passed on.
func (j *job) runProgram(options *Options, spec *stream.Job, stderr func([]byte)) stream.Exit {
	started := time.Now()
	p, pipes, err := j.start(options, spec, stderr)
	if e, ok := errors.AsType[*execError](err); ok {
		stderr(fmt.Appendf(nil, "sandyard: %v\n", e))
		return stream.Exit{Status: wire.StatusCompleted, Code: e.code()}
	} else if err != nil {
		return stream.ExitFor(err)
	}
	status := j.await(p, spec.Timeout.Duration())
	code, ended := p.Wait()
	j.input.close()
	pipes.drain()
	return stream.Exit{Status: status, Code: code, Nanos: int64(ended.Sub(started))}
}

// await returns when p has ended by itself, or has been killed with all that it started.
func (j *job) await(p *process.Process, timeout time.Duration) wire.Status {
	var expired <-chan time.Time
	if timeout > 0 {
		timer := time.NewTimer(timeout)
		defer timer.Stop()
		expired = timer.C
	}
	status := wire.StatusCancelled
	select {
	case <-p.Done():
	case <-j.cancelled:
	case <-expired:
		status = wire.StatusTimedOut
	}
	select {
	case <-p.Done():
		return wire.StatusCompleted
	default:
		p.Kill()
		return status
	}
}

// report sends the job's events to a worker, until its exit or until the worker lets go.
func (j *job) report(f *follower, st *yamux.Stream, frames *stream.Framer) {
	defer f.leave()
	go func() {
		for {
			var control stream.Control
			if _, err := frames.Receive(&control); err != nil {
				f.leave()
				_ = st.Close() // interrupts a Send that waits for the worker to read
				return
			}
			if control.Cancel {
				j.cancel()
			}
		}
	}()
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for {
		event, n, ok := f.next(buf[:])
		if !ok || frames.Send(event, buf[:n]) != nil || event.Kind == stream.EventExit {
			return
		}
	}
}
