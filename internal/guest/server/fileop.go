package server

import (
	"bytes"
	"path"
	"strconv"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/files"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// runFileOp runs the file helper as the job's process, so that it has the
// workload's rights and limits, and can be killed.
func (j *job) runFileOp(options *Options, spec *stream.Job) stream.Exit {
	task := files.Task{
		FileOp:    *spec.Program.File,
		Workspace: options.Workspace,
		Home:      spec.Program.Home,
		Dir:       options.startDir(),
		Staging:   path.Join(files.StagingFolder, strconv.FormatUint(j.seq, 10)),
	}
	helper := *spec
	helper.Program = stream.Program{Argv: options.FileHelper, Source: string(wire.Marshal(task)), Env: []string{"GOMAXPROCS=1"}}
	var report []byte
	exit := j.runStoppedBy(stopFileHelper, options, &helper, func(p []byte) {
		report = append(report, p[:min(len(p), stream.MaxReplyBytes/2-len(report))]...)
	})
	if (task.FileOp.Op == wire.OpPut || task.FileOp.Op == wire.OpEdit) && exit.Code != 0 {
		files.ClearStaging(task.Workspace, task.Staging, options.withRights)
	}
	// A cancel or a timeout that comes too late leaves the operation completed.
	if exit.Error != nil || exit.Status != wire.StatusCompleted && exit.Code != 0 {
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

// withRights is a files.WithRights. In a writable root the guest has more rights than a job, and must not lend them.
func (o *Options) withRights(uid, gid uint32, do func()) {
	var owner *account
	if o.writableRoot() {
		owner = &account{credential: syscall.Credential{Uid: uid, Gid: gid}}
	}
	_ = owner.do(func() error { do(); return nil }) // without them, nothing is done
}

// mergeTimeout is how long a put that is told to stop may take to move the rest of its files into place.
const mergeTimeout = 2 * time.Minute

// stopFileHelper lets a put that has begun to move files into place go on to its end.
func stopFileHelper(p *process.Process) {
	p.Signal(files.StopSignal)
	p.Signal(syscall.SIGCONT) // in case a job has stopped it
	select {
	case <-p.Done():
	case <-time.After(mergeTimeout):
		p.Kill()
	}
}
