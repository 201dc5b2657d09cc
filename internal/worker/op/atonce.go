package op

import (
	"context"
	"errors"

	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/schedule"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// atOnce returns the row of an operation that is answered as it is read, with no claim.
// The next entry is read once answer has returned, or has set the entry's Started.
func atOnce(answer func(context.Context, *job.Job) (*wire.Result, error)) row {
	return row{
		traits: traits{Order: schedule.AtOnce, Sandbox: schedule.NoSandbox},
		start:  func(j *job.Job) job.Operation { return &unclaimed{job: j, answer: answer} },
	}
}

type unclaimed struct {
	job.Defaults
	job    *job.Job
	answer func(context.Context, *job.Job) (*wire.Result, error)
}

func (u *unclaimed) Answer(ctx context.Context) (*wire.Result, error) { return u.answer(ctx, u.job) }

func (*unclaimed) Run(context.Context) (job.Outcome, error) {
	return job.Outcome{}, errors.New("an operation that is served at once gave no answer")
}

// passDryRun has nothing left to do: admission has asked the guard.
func passDryRun(context.Context, *job.Job) (*wire.Result, error) { return completed(), nil }

func listJobs(_ context.Context, j *job.Job) (*wire.Result, error) {
	return &wire.Result{Status: wire.StatusCompleted, Jobs: j.Session.Schedule.Jobs(), Turn: j.Session.Schedule.Turn()}, nil
}
