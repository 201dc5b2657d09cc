package server

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// terminateGrace is how long a job that is stopped has between SIGTERM and SIGKILL.
	terminateGrace = 750 * time.Millisecond
	killed         = 128 + 9
)

// A job is one run of a program. It needs no worker to reach its end.
type job struct {
	seq       uint64
	name      string
	user      *account
	input     input
	output    *output
	cancelled chan struct{}
	cancel    func()

	// started is closed once process and terminal are set, if it gets that far.
	started, ended chan struct{}
	process        *process.Process
	terminal       *os.File
	openInput      bool
}

func newJob(seq uint64, spec *stream.Job) *job {
	cancelled := make(chan struct{})
	return &job{
		seq: seq, name: spec.Name, output: newOutput(), cancelled: cancelled, cancel: sync.OnceFunc(func() { close(cancelled) }),
		started: make(chan struct{}), ended: make(chan struct{}), openInput: spec.Program.OpenInput,
	}
}

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

func (s *Server) carryOut(j *job, spec *stream.Job) stream.Exit {
	options, stderr := &s.options, j.output.writer(stream.EventStderr)
	program := &spec.Program
	if (program.Log || program.LogRoom > 0) && !spec.Cancelled && !spec.Collect {
		defer j.output.keepLog(&jobLog{folder: s.logFolder(program), name: j.name, background: program.Log})()
	}
	if spec.Cancelled || spec.Collect {
		return stream.Exit{Status: wire.StatusCancelled, Unstarted: true}
	}
	if err := j.chooseUser(options, program); err != nil {
		return stream.ExitFor(err)
	}
	switch {
	case program.Needs != "" && lacks(options, program):
		exit := stream.ExitFor(wire.Errorf(wire.CodeInvalidRequest, "the sandbox has no %.200q on its PATH", program.Needs))
		exit.Lacking = true
		return exit
	case program.File != nil:
		return j.runFileOp(options, spec)
	case program.Repair != nil:
		return j.runRepairable(options, spec, stderr)
	case program.Order != nil:
		return s.obey(j, spec)
	case program.Cell != nil:
		return s.contexts.run(j, options, spec)
	case program.Port != 0:
		program.Argv, program.Env = append(slices.Clip(options.ForwardHelper), strconv.Itoa(program.Port)), []string{"GOMAXPROCS=1"}
	case program.Script != nil:
		return j.runScript(options, spec, stderr)
	}
	return j.runProgram(options, spec, stderr)
}

// chooseUser finds who the job runs as, and completes its program.
func (j *job) chooseUser(options *Options, program *stream.Program) (err error) {
	switch {
	case program.Order != nil: // it starts nothing, and must reach a job whose user is gone
	case options.writableRoot():
		if j.user, err = options.lookUp(program.As); err == nil {
			program.Fill(j.user.name, j.user.home)
		}
	case program.As != "":
		err = wire.Errorf(wire.CodeInvalidRequest, "the sandbox has only one user")
	}
	return err
}

// begin tells orders and the worker of the job's process.
func (j *job) begin(p *process.Process, hasInput bool) {
	j.process = p
	close(j.started)
	j.output.update(func() { j.output.pid, j.output.wantsInput = p.Pid(), hasInput })
}

// unstarted is the Exit of a program that could not be started.
func unstarted(err error, stderr func([]byte)) stream.Exit {
	if e, ok := errors.AsType[*execError](err); ok {
		stderr(fmt.Appendf(nil, "sandyard: %v\n", e))
		return stream.Exit{Status: wire.StatusCompleted, Code: e.code()}
	}
	return stream.ExitFor(err)
}

// runProgram returns when the program has ended and its output has been passed on.
func (j *job) runProgram(options *Options, spec *stream.Job, stderr func([]byte)) stream.Exit {
	stop := func(p *process.Process) { p.Terminate(terminateGrace) }
	// An interactive shell ignores SIGTERM, and an installer would begin a rollback that it had no time to finish.
	if spec.Program.Terminal != nil || spec.Program.Repair != nil {
		stop = (*process.Process).Kill
	}
	exit := j.runStoppedBy(stop, options, spec, stderr)
	if exit.Status == wire.StatusTimedOut || exit.Status == wire.StatusCancelled {
		exit.Code = killed // even if its trap said that all is well
	}
	return exit
}

// runStoppedBy is runProgram with the caller's way to end the process at a cancel or a timeout.
func (j *job) runStoppedBy(stop func(*process.Process), options *Options, spec *stream.Job, stderr func([]byte)) stream.Exit {
	started := time.Now()
	p, pipes, err := j.start(options, spec, stderr)
	if err != nil {
		return unstarted(err, stderr)
	}
	status := j.await(p.Done(), spec.Timeout)
	if status != wire.StatusCompleted {
		stop(p)
	}
	code, ended := p.Wait()
	j.input.close()
	cut := pipes.awaitStragglers(p, started.Add(spec.Timeout.Duration()), j.cancelled)
	pipes.drain()
	return stream.Exit{Status: status, Code: code, Nanos: int64(ended.Sub(started)), OutputCut: cut}
}

// await returns when done is closed, or the job must be stopped.
func (j *job) await(done <-chan struct{}, timeout wire.Millis) wire.Status {
	var expired <-chan time.Time
	if timeout > 0 {
		timer := time.NewTimer(timeout.Duration())
		defer timer.Stop()
		expired = timer.C
	}
	status := wire.StatusCancelled
	select {
	case <-done:
	case <-j.cancelled:
	case <-expired:
		status = wire.StatusTimedOut
	}
	if closed(done) {
		return wire.StatusCompleted
	}
	return status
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
