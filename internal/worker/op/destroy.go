package op

import (
	"context"
	"errors"
	"slices"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/schedule"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A destroy removes the session's sandbox, and with purge all that the session has stored.
type destroy struct {
	job.Defaults
	job *job.Job
	// begun says that an earlier owner claimed it, and may have removed the sandbox already.
	begun bool
}

func newDestroy(j *job.Job) job.Operation { return &destroy{job: j} }

// Recover does it again, since each step can be repeated.
func (d *destroy) Recover(ctx context.Context) (job.Outcome, error) {
	if d.job.Request.Body == nil {
		return d.Defaults.Recover(ctx)
	}
	d.begun = true
	return job.Outcome{Next: job.Run}, nil
}

func (d *destroy) Run(ctx context.Context) (job.Outcome, error) {
	result, err := d.destroy(ctx)
	if why, failed := errors.AsType[*wire.Error](err); failed {
		return job.Done(&wire.Result{Status: wire.StatusFailed, Error: why}), context.Cause(ctx)
	}
	return job.Done(result), err
}

func (d *destroy) destroy(ctx context.Context) (_ *wire.Result, err error) {
	r, session := d.job.Request, d.job.Session
	if err := d.cancelEarlier(ctx); err != nil {
		return nil, err
	}
	purge := queue.Purge{Seq: r.Seq, Spares: func(slot queue.Slot) bool { return slot == r.Slot || session.Schedule.ComesAfter(d.job.Entry, slot) }}
	record := session.Log.Record()
	purge.Earlier = record.PurgedBefore
	existed := record.Sandbox != nil || record.LostBefore == r.Seq || d.begun
	if !existed && r.Body.Purge {
		if existed, err = session.Log.HasStored(ctx, purge); err != nil {
			return nil, err
		}
	}
	if !existed {
		return admission.Refused(wire.Errorf(wire.CodeNotFound, "the profile %q has no session of that name", r.Heading.Profile)), nil
	}
	if err := session.Sandbox.Destroy(ctx, func(record *queue.Record) {
		if r.Body.Purge {
			record.PurgedBefore = max(record.PurgedBefore, r.Envelope.Issued)
		}
	}); err != nil {
		return nil, err
	}
	session.Notices.Forget()
	if r.Body.Purge {
		err = session.Log.Purge(ctx, purge)
	}
	return completed(), err
}

// cancelEarlier ends the concurrent requests that came before. One that has yet to be served would make a new sandbox.
func (d *destroy) cancelEarlier(ctx context.Context) error {
	earlier := slices.DeleteFunc(d.job.Session.Schedule.Concurrent(), func(e *schedule.Entry) bool { return e.Request.Seq > d.job.Request.Seq })
	for _, e := range earlier {
		e.Cancel(nil)
	}
	for _, e := range earlier {
		if err := event.Await(ctx, e.Settled.Done(), d.job.Services.Host.Halting.Done()); err != nil {
			return err
		}
	}
	return nil
}
