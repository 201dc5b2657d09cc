package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// backstopGrace is how long a sandbox has to answer a timeout or a cancel.
	backstopGrace = 10 * time.Second
	// maxAttempts caps the runs of a retry-safe job, which may be what kills its sandbox.
	maxAttempts = 3
	// reconnectPause paces the tries to reach a sandbox that holds a job.
	reconnectPause = 100 * time.Millisecond
)

var errBackstop = errors.New("the sandbox did not answer in time")

// run hands a claimed job to the open sandbox, which starts it unless it has
// already. It returns neither a result nor an error if the connection broke.
func (s *session) run(ctx context.Context, j *job) (*wire.Result, error) {
	if err := s.queue.AwaitLease(ctx); err != nil {
		return nil, err
	}
	span := j.step("sandyard.run")
	defer span.End()
	work := j.forSandbox()
	work.Seq, work.Fresh = j.sandboxSeq(), j.fresh
	work.Request = under(span, work.Request)
	// A job that an earlier owner claimed is collected, but not started, under settings that it no longer passes.
	work.Collect = j.refusal != nil

	j.watchEgress()
	disk := s.disk.awake
	defer disk.during()()
	if !j.aside {
		j.started.set()
	}
	var exit providers.Exit
	sandbox := s.sandbox
	err := j.supervise(ctx, func(ctx context.Context) (err error) {
		s.away(func() { exit, err = sandbox.Run(ctx, work) })
		return err
	})
	switch {
	case err == nil && j.intake != nil:
		return s.promote(ctx, j, j.resultOf(exit))
	case err == nil && j.heading.Op == wire.OpPromote: // claimed by a newer worker
		return interrupted(wire.CodeSessionUnavailable, "the worker ended during the promotion; promote the module again"), nil
	case err == nil:
		return j.checkDiskUse(ctx, disk, j.resultOf(exit)), nil
	case errors.Is(err, errBackstop):
		return s.backstopResult(j), nil
	case errors.Is(err, providers.ErrForgotten) && work.Fresh:
		return nil, err
	case errors.Is(err, providers.ErrForgotten):
		return interrupted(wire.CodeInternal, "the sandbox no longer holds the job's outcome"), nil
	}
	s.log.Debug().Err(err).Msg("lost the connection to a sandbox during a job")
	if s.sandbox == sandbox {
		s.disconnect()
	}
	return nil, fatalError(ctx, err)
}

// supervise calls step under the backstop, and returns errBackstop if that fires.
func (j *job) supervise(ctx context.Context, step func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	var watcher conc.WaitGroup
	defer watcher.Wait()
	defer stop(nil)
	var full <-chan struct{}
	if !outlastsFullDisk(j.heading.Op) {
		full = j.session.disk.full()
	}
	watcher.Go(func() { stop(j.watch(ctx, full)) })

	err := step(ctx)
	if err != nil && errors.Is(context.Cause(ctx), errBackstop) {
		return errBackstop
	}
	return err
}

// watch returns errBackstop when the job is overdue, or nil when ctx ends. Once
// the job should be ending, no slow reader may keep its result back.
func (j *job) watch(ctx context.Context, full <-chan struct{}) error {
	timeout := time.NewTimer(time.Until(j.deadline))
	defer timeout.Stop()
	select {
	case <-ctx.Done():
		if j.session.ctx.Err() != nil { // nor may one keep the worker from letting go
			j.channel.unbrake()
		}
		return nil
	case <-j.session.halting:
		j.cancelled.set()
	case <-full:
		j.overDisk = true
		j.cancelled.set()
	case <-j.cancelled.done:
	case <-timeout.C:
	}
	j.channel.unbrake()
	if soon := time.Now().Add(backstopGrace); soon.Before(j.backstop) {
		j.backstop = soon
	}
	timeout.Reset(time.Until(j.backstop))
	select {
	case <-ctx.Done():
		return nil
	case <-timeout.C:
		return errBackstop
	}
}

func (j *job) resultOf(exit providers.Exit) *wire.Result {
	if exit.Unstarted && j.refusal != nil {
		return refused(j.refusal)
	}
	result := &wire.Result{
		Status: exit.Status, ExitCode: exit.Code, Duration: wire.MillisOf(exit.Duration),
		Error: exit.Error, Notices: exit.Notices, File: exit.File, Outputs: exit.Outputs,
	}
	if why := j.channel.inputFailure(); why != nil && exit.Status == wire.StatusCancelled {
		result.Status, result.Error = wire.StatusFailed, why
	}
	if j.revoked.Load() && exit.Status == wire.StatusCancelled {
		result.Status, result.Error = wire.StatusFailed, queue.ErrRevoked
	}
	if result.Error == nil && (result.Status == wire.StatusRefused || result.Status == wire.StatusFailed) {
		result.Error = wire.Errorf(wire.CodeInternal, "the provider gave no reason")
	}
	return result
}

func (s *session) backstopResult(j *job) *wire.Result {
	s.log.Warn().Str("event", "backstop").Msg("a sandbox did not end its job in time; restarting it")
	s.metrics.backstops.Inc()
	j.overran = true
	result := &wire.Result{Status: wire.StatusTimedOut, Duration: wire.MillisOf(time.Since(j.began)), Notices: []wire.Notice{{
		Code:    wire.NoticeSandboxRestarted,
		Message: "the sandbox stopped answering and was restarted: its processes and /tmp are gone; /workspace and the home directory are kept",
	}}}
	if sandbox := s.owned.Record().Sandbox; sandbox != nil && sandbox.Attached {
		result.Notices = []wire.Notice{{Code: wire.NoticeStillRunning, Message: "the environment stopped answering, and the command may still be running there"}}
	}
	if j.cancelled.isSet() {
		result.Status = wire.StatusCancelled
	}
	return result
}

func interrupted(code wire.Code, why string) *wire.Result {
	e := wire.Errorf(code, "%s; it may have run in part or in full, so check its effects before you send it again", why)
	e.Retryable = false
	return &wire.Result{Status: wire.StatusInterrupted, Error: e}
}
