package server

import (
	"bytes"
	"path"
	"strconv"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/files"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// runFileOp runs the file helper as the job's process, so that it has the
// workload's rights and limits, and can be killed.
func (j *job) runFileOp(options *Options, spec *stream.Job) stream.Exit {
	task := files.Task{
		FileOp:    *spec.Program.File,
		Workspace: options.Workspace,
		Staging:   path.Join(files.StagingFolder, strconv.FormatUint(j.seq, 10)),
	}
	helper := *spec
	helper.Program = stream.Program{Argv: options.FileHelper, Source: string(wire.Marshal(task)), Env: []string{"GOMAXPROCS=1"}}
	var report []byte
	exit := j.runFileHelper(options, &helper, func(p []byte) {
		report = append(report, p[:min(len(p), stream.MaxReplyBytes/2-len(report))]...)
	})
	if task.FileOp.Op == wire.OpPut && exit.Code != 0 {
		files.DiscardStaging(task.Workspace, task.Staging)
	}
	if exit.Status != wire.StatusCompleted {
		return exit
	}

	var outcome stream.Exit
	switch {
	case exit.Code == 0 && wire.Unmarshal(report, &outcome) == nil:
	case bytes.Contains(report, []byte("failed to create new OS thread")):
		outcome = stream.ExitFor(atPidsLimit(options.Pids))
	default:
		outcome = stream.ExitFor(wire.Errorf(wire.CodeInternal, "%s ended with status %d: %.200q", task.FileOp.Op, exit.Code, report))
	}
	outcome.Nanos = exit.Nanos
	return outcome
}

// mergeTimeout is how long a put that is told to stop may take to move the rest of its files into place.
const mergeTimeout = 2 * time.Minute

// runFileHelper is runProgram, except that a cancel or a timeout which comes too late leaves the operation completed.
func (j *job) runFileHelper(options *Options, spec *stream.Job, stderr func([]byte)) stream.Exit {
	started := time.Now()
	p, pipes, err := j.start(options, spec, stderr)
	if err != nil {
		return unstarted(err, stderr)
	}
	status := j.await(p.Done(), spec.Timeout)
	if status != wire.StatusCompleted {
		p.Signal(files.StopSignal)
		p.Signal(syscall.SIGCONT) // in case a job has stopped it
		select {
		case <-p.Done():
		case <-time.After(mergeTimeout):
			p.Kill()
		}
	}
	code, ended := p.Wait()
	j.input.close()
	pipes.awaitStragglers(p, started.Add(spec.Timeout.Duration()), j.cancelled)
	pipes.drain()
	if code == 0 {
		status = wire.StatusCompleted
	}
	return stream.Exit{Status: status, Code: code, Nanos: int64(ended.Sub(started))}
}
