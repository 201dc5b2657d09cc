package remote

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/guest/files"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/attached"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/poll"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// longPoll is how long one call waits for output or the exit.
	longPoll = 15 * time.Second
	// A narrow machine runs few calls at once, so only a job's first call waits there, for shortPoll.
	// The worker waits between the others, from firstIdle to maxIdle while there is no output.
	shortPoll          = 500 * time.Millisecond
	firstIdle, maxIdle = 50 * time.Millisecond, 2 * time.Second
	// drainTime is how long output is fetched in order once a job should have
	// ended. Then only its end is, so that the result is in before the backstop.
	drainTime = 2 * time.Second

	// Bytes of packed output in a reply. In base64, narrowRoom stays under 24,000 characters.
	wideRoom   = maxPiece + 64<<10
	narrowRoom = 17_000
)

// A run follows one job.
type run struct {
	*Sandbox
	job            providers.Job
	stdout, stderr output

	helpers conc.WaitGroup
	fail    context.CancelCauseFunc
	// cancel kills the job, once. rejected says that its input was the reason.
	cancel          func()
	hurry, rejected atomic.Bool
}

// Run implements providers.Sandbox.
func (s *Sandbox) Run(ctx context.Context, job providers.Job) (providers.Exit, error) {
	if job.Fresh && job.Seq <= s.remote.Seq {
		return providers.Exit{}, providers.ErrForgotten
	}
	first, err := s.opening(job)
	if err != nil {
		return providers.Exit{Status: wire.StatusRefused, Error: wire.AsError(err, wire.CodeInternal)}, nil
	}
	r := &run{Sandbox: s, job: job, stdout: output{to: job.Stdout}, stderr: output{to: job.Stderr}}
	var file *fileJob
	if job.Request.Op.IsFile() {
		file = &fileJob{request: job.Request, stdout: job.Stdout, sent: files.NewMeter()}
		r.stdout.to, r.stderr.to = file, &file.report
	}

	exit, err := r.follow(ctx, first)
	switch {
	case errors.Is(err, errTooLong):
		return providers.Exit{Status: wire.StatusRefused, Error: errTooLong}, nil
	case err != nil:
		return providers.Exit{}, err
	case r.rejected.Load():
		return providers.Exit{Status: wire.StatusRefused, Error: errWrongContent}, nil
	case file != nil:
		return file.conclude(exit)
	}
	exit.Notices = append(exit.Notices, s.notices(job.Request.Op, exit)...)
	return exit, nil
}

// opening returns the first call of a job, which starts it if it may be started.
func (s *Sandbox) opening(job providers.Job) (first request, err error) {
	select {
	case <-job.Cancel:
		return first, nil
	default:
	}
	if job.Collect {
		return first, nil
	}
	first.Spec, err = s.specFor(job)
	first.End = job.Input == nil && job.Request.Op != wire.OpPut
	if r := job.Request; !r.StreamInput && (len(r.Input) > 0 || job.Input == nil) && len(r.Input) <= inlineBatch/2 && first.hasRoomFor(r.Input) {
		got := files.NewMeter()
		if _, err := got.Write(r.Input); err != nil || r.File != nil && !got.Matches(r.File) {
			return first, errWrongContent
		}
		first.data, first.End = r.Input, true
	}
	return first, err
}

func (r *run) follow(ctx context.Context, next request) (providers.Exit, error) {
	ctx, r.fail = context.WithCancelCause(ctx)
	defer r.helpers.Wait()
	defer r.fail(nil)
	r.cancel = sync.OnceFunc(func() {
		if _, err := r.call(ctx, request{Op: "cancel", Seq: r.job.Seq}); err != nil {
			r.fail(err)
		}
	})
	r.helpers.Go(func() { r.watch(ctx) })

	wait, idle := longPoll, firstIdle
	if r.options.Narrow {
		wait = shortPoll
	}
	// Until it is known how much input the job has, nothing waits for its output.
	for feeding := next.End; ; next, feeding = (request{}), true {
		next.Op, next.Seq, next.Room, next.Hurry = "follow", r.job.Seq, wideRoom, r.hurry.Load()
		next.Stdout, next.Stderr = r.stdout.next, r.stderr.next
		if r.options.Narrow {
			next.Room = narrowRoom
		}
		if feeding {
			next.Wait = wait.Seconds()
		}
		answer, err := r.call(ctx, next)
		if err == nil {
			err = errors.Join(r.stdout.deliver(answer.Stdout), r.stderr.deliver(answer.Stderr))
		}
		switch {
		case err != nil:
			return providers.Exit{}, err
		case answer.Exit != nil:
			return answer.Exit.exit()
		case !feeding && answer.Hungry:
			r.helpers.Go(func() { r.supply(ctx, max(0, answer.Fed)) })
		}
		if !r.options.Narrow {
			continue
		}
		wait = 0
		if r.stdout.next > next.Stdout || r.stderr.next > next.Stderr {
			idle = firstIdle
			continue
		}
		if err := poll.Sleep(ctx, idle); err != nil {
			return providers.Exit{}, err
		}
		idle = min(2*idle, maxIdle)
	}
}

// watch passes a cancel on. The timeout is the supervisor's to enforce.
func (r *run) watch(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-r.job.Cancel:
		r.cancel()
	case <-time.After(r.job.Timeout):
	}
	r.hurry.Store(poll.Sleep(ctx, drainTime) == nil)
}

func (r *run) supply(ctx context.Context, offset int64) {
	switch err := r.feed(ctx, r.job, offset); {
	case errors.Is(err, errWrongContent):
		r.rejected.Store(true)
		r.cancel()
	case err != nil:
		r.fail(err)
	}
}

func (o *outcome) exit() (providers.Exit, error) {
	const year = 365 * 24 * 3600
	exit := providers.Exit{Status: o.Status, Code: o.Code & 0xff, Unstarted: o.Unstarted}
	exit.Duration = time.Duration(min(max(o.Seconds, 0), year) * float64(time.Second))
	if o.Cut {
		exit.Notices = []wire.Notice{program.OutputCut}
	}
	switch o.Status { //nolint:exhaustive // a machine may report no other
	case wire.StatusCompleted, wire.StatusTimedOut, wire.StatusCancelled:
	case wire.StatusRefused:
		exit.Error = wire.Errorf(wire.CodeInvalidRequest, "%.400s", o.Message)
	case wire.StatusFailed:
		exit.Error = wire.Errorf(wire.CodeInternal, "%.400s", o.Message)
	default:
		return providers.Exit{}, fmt.Errorf("the machine reported the status %.40q", o.Status)
	}
	return exit, nil
}

func (s *Sandbox) notices(op wire.Op, exit providers.Exit) []wire.Notice {
	stopped := (exit.Status == wire.StatusTimedOut || exit.Status == wire.StatusCancelled) && !exit.Unstarted
	switch {
	case stopped && s.options.Attached:
		return []wire.Notice{attached.StillRunning}
	case stopped && op == wire.OpInstall:
		return []wire.Notice{program.InstallIncomplete}
	}
	return nil
}
