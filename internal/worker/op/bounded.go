package op

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// snapshotID is the id of the snapshot that a request makes, however often it is attempted.
// It has the time of issue, since a request's id is free again once its result has gone.
func snapshotID(r *admission.Request) string {
	return wire.SnapshotID(r.Hash[:], strconv.AppendInt(nil, int64(r.Envelope.Issued), 10))
}

// A repeatable is embedded by an operation that the worker carries out itself, and whose every step can be repeated.
type repeatable struct {
	job.Defaults
	job *job.Job
}

// Prepare tells those who answer for a node that is down how long the job may take.
func (r repeatable) Prepare(context.Context) error {
	r.job.Claim.Timeout = wire.MillisOf(r.job.Request.Timeout)
	return nil
}

// Recover does it again, but not for ever: it may be what ends its workers.
func (r repeatable) Recover(ctx context.Context) (job.Outcome, error) {
	if r.job.Claim.Attempt >= job.MaxAttempts {
		return r.Defaults.Recover(ctx)
	}
	return job.Outcome{Next: job.Prepare}, nil
}

var errTimedOut = errors.New("the job's time is up")

// bounded runs work until the job is cancelled, its time is up or the worker halts, and makes a result of its error.
func bounded(ctx context.Context, j *job.Job, work func(context.Context) (*wire.Result, error)) (job.Outcome, error) {
	defer j.Report.StartSpan("sandyard.run").End()
	began := time.Now()
	running, stop := context.WithTimeoutCause(ctx, cmp.Or(j.Request.Timeout, wire.SnapshotTimeout), errTimedOut)
	defer stop()
	go func() {
		defer stop()
		_ = event.Await(running, j.Entry.Cancelled(), j.Services.Host.Halting.Done())
	}()
	result, err := work(running)
	switch fatal := sandbox.Fatal(ctx, err); {
	case err == nil:
	case fatal != nil:
		return job.Outcome{}, fatal
	case j.Entry.CancelReason() != nil:
		result = &wire.Result{Status: wire.StatusFailed, Error: j.Entry.CancelReason()}
	case event.Closed(j.Entry.Cancelled()), j.Services.Host.Halting.IsSet():
		result = &wire.Result{Status: wire.StatusCancelled}
	case errors.Is(context.Cause(running), errTimedOut):
		result = &wire.Result{Status: wire.StatusTimedOut}
	case wire.CodeOf(err) == "":
		j.Session.Logger.Warn().Err(err).Str("operation", string(j.Request.Heading.Op)).Msg("could not carry out a request")
		fallthrough
	default:
		result = &wire.Result{Status: wire.StatusFailed, Error: wire.AsError(err, wire.CodeProviderUnavailable)}
	}
	result.Duration = wire.MillisOf(time.Since(began))
	return job.Done(result), nil
}
