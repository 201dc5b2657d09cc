package op

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/jobio"
	"github.com/sandyard-project/sandyard/internal/worker/report"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A sandboxJob is carried out by the session's sandbox. That holds the job's outcome, so any owner can collect it.
type sandboxJob struct {
	job.Defaults
	job     *job.Job
	channel *jobio.Channel
	clock   *clock // nil until an attempt has been run or found
	// fresh says that no sandbox has been asked to run the job under its present claim.
	fresh bool

	endEgress      func() []wire.Notice
	endDisplayTurn func()
}

func newSandboxJob(j *job.Job) *sandboxJob { return &sandboxJob{job: j, endDisplayTurn: func() {}} }

func (s *sandboxJob) Prepare(context.Context) error {
	j := s.job
	j.Claim.Boot, j.Claim.Timeout = j.Connection.Boot, wire.MillisOf(j.Request.Timeout)
	j.Claim.Renumbered = j.Session.RenumberedBoot.Load() == j.Claim.Boot
	s.fresh = true
	s.openChannel() // before the claim, which is what tells readers to come
	return nil
}

// openChannel gives each run of the job a channel of its own.
func (s *sandboxJob) openChannel() {
	rerun := s.job.Claim.Attempt - 1
	if s.channel != nil && s.channel.Rerun == rerun {
		return
	}
	if s.channel != nil {
		s.channel.Abandon()
	}
	s.channel = s.job.Session.Channels.Open(s.job.Request, rerun)
}

func (s *sandboxJob) Run(ctx context.Context) (job.Outcome, error) {
	return s.run(ctx, func(*providers.Job) {})
}

// run hands the job to the sandbox, which starts it unless it has already. adapt may change what the sandbox gets.
func (s *sandboxJob) run(ctx context.Context, adapt func(*providers.Job)) (job.Outcome, error) {
	j, connection, fresh := s.job, s.job.Connection, s.fresh
	if fresh {
		s.clock, s.fresh = startClock(j.Request.Timeout), false
	}
	span := j.Report.StartSpan("sandyard.run")
	defer span.End()
	work := s.forSandbox(ctx)
	work.Fresh, work.Request = fresh, report.Under(span, work.Request)
	adapt(&work)
	s.watchEgress(connection.Broker)
	defer connection.Volume.JobBegan()()
	if work.Started == nil {
		j.Entry.Started.Set()
	}
	var exit providers.Exit
	err := s.clock.supervise(ctx, j, s.channel, func(ctx context.Context) (err error) {
		exit, err = connection.Sandbox.Run(ctx, work)
		return err
	})
	switch {
	case err == nil:
		return job.Done(s.resultOf(ctx, exit)), nil
	case errors.Is(err, errBackstop):
		return s.clock.overran(j), nil
	case errors.Is(err, providers.ErrForgotten) && fresh:
		return s.renumber(), nil
	case errors.Is(err, providers.ErrForgotten):
		return job.Interrupted(wire.CodeInternal, "the sandbox no longer holds the job's outcome"), nil
	}
	j.Session.Logger.Debug().Err(err).Msg("lost the connection to a sandbox during a job")
	j.Session.Sandbox.Disconnect(connection)
	if fatal := sandbox.Fatal(ctx, err); fatal != nil || fresh {
		return job.Outcome{Next: job.Recover}, fatal
	}
	if !time.Now().Before(s.clock.backstop) {
		return s.clock.overran(j), nil
	}
	event.Sleep(ctx, sandbox.ReconnectPause)
	return job.Outcome{Next: job.Recover}, nil
}

// renumber claims the job again under its other number. A sandbox knows its jobs by their sequences in
// the log, and those start again from lower numbers when NATS is restored from a back-up.
func (s *sandboxJob) renumber() job.Outcome {
	j := s.job
	j.Session.Logger.Info().Str("event", "renumbered").Msg("a sandbox has seen jobs that the log has not, as after a restore of NATS")
	claim := *j.Claim
	claim.Renumbered, j.Claim = true, &claim
	j.Session.RenumberedBoot.Store(claim.Boot)
	return job.Outcome{Next: job.Claim}
}

// forSandbox describes the job to its provider.
func (s *sandboxJob) forSandbox(ctx context.Context) providers.Job {
	j, r := s.job, s.job.Request
	work := providers.Job{
		Seq: r.Seq, ID: r.ID, Request: r.Body, Caller: r.Caller(), As: r.Profile.Identity(r.Body),
		Timeout: s.clock.timeout, Cancel: j.Entry.Cancelled(),
		// A job that an earlier owner claimed is collected, but not started, under settings that it no longer passes.
		Collect: r.Refusal != nil,
		Stdout:  s.channel.Stdout, Stderr: s.channel.Stderr, KeptOutputBytes: wire.MaxKeptSandboxBytes,
		AwaitDisplayRoom: func() {
			s.endDisplayTurn()
			s.endDisplayTurn = j.Services.Output.AwaitDisplayTurn(ctx, r.Party(), s.clock.deadline().Add(BackstopGrace/2), j.Entry.Cancelled())
		},
	}
	if r.Body != nil && r.Body.As != "" && r.Refusal == nil && !r.Profile.Public.WritableRoot { // it names the only user that there is
		work.Request = new(*r.Body)
		work.Request.As = ""
	}
	if j.Claim.Renumbered {
		work.Seq = r.TimeSeq()
	}
	if limit, _ := r.Profile.DiskLimit(); limit > 0 { // kept output counts against it, and so takes only a share
		work.KeptOutputBytes = min(work.KeptOutputBytes, limit/4)
	}
	if j.Entry.Traits.Order.Concurrent() {
		work.Started, work.Unsettled = j.Entry.SetRunning, j.Session.Schedule.Unsettled()
	}
	switch body := r.Body; {
	case body == nil:
		work.Request = &wire.ExecutionRequest{Op: r.Heading.Op}
	case body.StreamInput:
		work.Input = func(offset int64) io.ReadCloser { return s.channel.Input(offset, j.Entry.Cancel) }
	case len(body.Input) > 0 && body.Op != wire.OpWrite:
		work.Input = func(offset int64) io.ReadCloser {
			return io.NopCloser(bytes.NewReader(body.Input[min(max(offset, 0), int64(len(body.Input))):]))
		}
	}
	return work
}

func (s *sandboxJob) resultOf(ctx context.Context, exit providers.Exit) *wire.Result {
	j := s.job
	if exit.Unstarted && j.Request.Refusal != nil {
		return admission.Refused(j.Request.Refusal)
	}
	result := &wire.Result{
		Status: exit.Status, ExitCode: exit.Code, Duration: wire.MillisOf(exit.Duration),
		Error: exit.Error, Notices: exit.Notices, File: exit.File, Outputs: exit.Outputs, Exception: exit.Exception,
	}
	var failure *wire.Error
	if exit.Status == wire.StatusCancelled {
		failure = j.Entry.CancelReason()
	}
	if failure == nil && !j.Entry.Traits.FreesDisk && exit.Status != wire.StatusRefused { // however short the job was
		failure = j.Connection.Volume.Check(ctx)
	}
	if failure != nil {
		result.Status, result.Error = wire.StatusFailed, failure
	}
	if result.Error == nil && (result.Status == wire.StatusRefused || result.Status == wire.StatusFailed) {
		result.Error = wire.Errorf(wire.CodeInternal, "the provider gave no reason")
	}
	return result
}

// Recover asks the sandbox whether it is still the one that the claim names.
func (s *sandboxJob) Recover(ctx context.Context) (job.Outcome, error) {
	j := s.job
	s.fresh = false
	if s.clock == nil {
		if err := s.adopt(ctx); err != nil {
			return job.Outcome{}, err
		}
	}
	err := s.reach(ctx)
	switch fatal := sandbox.Fatal(ctx, err); {
	case err == nil && j.Connection.Boot == j.Claim.Boot:
		return job.Outcome{Next: job.Run}, nil
	case (err == nil || errors.Is(err, providers.ErrGone)) && j.MayRunAgain():
		return job.Outcome{Next: job.Prepare}, nil
	case err == nil, errors.Is(err, providers.ErrGone):
		return job.Interrupted(wire.CodeSessionUnavailable, "the sandbox ended while it held the job"), nil
	case fatal != nil:
		return job.Outcome{}, fatal
	case errors.Is(err, providers.ErrUnresponsive):
		return s.clock.overran(j), nil
	}
	j.Session.Sandbox.Restart(j.Claim.Boot)
	return job.Interrupted(wire.CodeProviderUnavailable, "the job's sandbox could not be reached: "+err.Error()), nil
}

// adopt takes on a job that an earlier owner claimed. The sandbox has its true deadline, which is no later than ours.
func (s *sandboxJob) adopt(ctx context.Context) error {
	j := s.job
	s.clock = startClock(j.Claim.Timeout.Duration())
	s.openChannel()
	j.ForceAcquire()
	if j.Claim.Renumbered {
		j.Session.RenumberedBoot.Store(j.Claim.Boot)
	}
	err := j.Check(ctx)
	if refusal, refused := errors.AsType[*wire.Error](err); refused {
		j.Request = j.Request.With(j.Request.Body, refusal)
		return nil
	}
	return err
}

// reach connects to the job's sandbox. One that cannot be reached is not one
// that is gone, so it tries until the backstop, and returns the last error.
func (s *sandboxJob) reach(ctx context.Context) error {
	j, last := s.job, providers.ErrUnresponsive
	err := s.clock.supervise(ctx, j, s.channel, func(ctx context.Context) (err error) {
		for {
			j.Connection, err = j.Session.Sandbox.Attach(ctx, s.watchEgress)
			if err == nil || errors.Is(err, providers.ErrGone) || sandbox.Fatal(ctx, err) != nil {
				return err
			}
			last = err
			event.Sleep(ctx, sandbox.ReconnectPause)
		}
	})
	if errors.Is(err, errBackstop) {
		return last
	}
	return err
}

// watchEgress makes credentials usable, and collects the broker's notices, until egressNotices.
func (s *sandboxJob) watchEgress(broker *egress.Scope) {
	if broker != nil && s.endEgress == nil && s.job.Request.Heading.Op.RunsCode() {
		s.endEgress = broker.BeginJob()
	}
}

func (s *sandboxJob) egressNotices() (notices []wire.Notice) {
	if s.endEgress != nil {
		notices, s.endEgress = s.endEgress(), nil
	}
	return notices
}

func (s *sandboxJob) Complete(result *wire.Result) {
	result.Notices = append(result.Notices, s.egressNotices()...)
	if s.job.Request.Heading.Op == wire.OpInstall && result.Status == wire.StatusCompleted && result.ExitCode == 0 {
		// The installer had what it wanted in its cache. A command's exit code says less: it may be that of tail.
		result.Notices = slices.DeleteFunc(result.Notices, func(n wire.Notice) bool { return n.Code == wire.NoticeReleasesWithheld })
	}
	if s.channel == nil {
		return
	}
	result.Image = s.job.Session.Log.Record().Sandbox.Image().Pinned
	result.Stdout, result.Stderr = s.channel.Output()
	if s.job.Entry.Traits.Tunnels || s.job.Request.Heading.Op == wire.OpPut { // a put speaks only to its sender
		result.Stdout = nil
	}
	if s.channel.Rerun > 0 {
		result.Rerun = s.channel.Rerun
		result.Notices = append(result.Notices, wire.Notice{
			Code:    wire.NoticeRanAgain,
			Message: "the sandbox was lost during the job, which is retry-safe and ran again from its start; the result has the last run's output",
		})
	}
}

func (s *sandboxJob) Close() {
	s.egressNotices()
	s.endDisplayTurn()
	if s.channel != nil {
		s.channel.Finish()
	}
}
