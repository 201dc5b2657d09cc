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
	// found says that there was a session to destroy. An earlier owner may have removed its sandbox already.
	found bool
}

func newDestroy(j *job.Job) job.Operation { return &destroy{job: j} }

// Prepare refuses a destroy of nothing before its claim, which a successor must take to mean that there was something.
func (d *destroy) Prepare(ctx context.Context) error {
	if len(earlier(d.job)) > 0 { // they may yet make a sandbox
		return nil
	}
	if err := d.find(ctx); err != nil || d.found {
		return err
	}
	if err := d.job.Services.Host.AwaitLease(ctx); err != nil { // a replaced worker's record is out of date
		return err
	}
	return d.notFound()
}

func (d *destroy) find(ctx context.Context) (err error) {
	r, log := d.job.Request, d.job.Session.Log
	record := log.Record()
	d.found = d.found || record.Sandbox != nil || len(record.Credentials) > 0 || record.LostBefore == r.Seq
	if !d.found && r.Body.Purge {
		d.found, err = log.HasStored(ctx, d.purge())
	}
	return err
}

func (d *destroy) notFound() *wire.Error {
	return wire.Errorf(wire.CodeNotFound, "the profile %q has no session of that name", d.job.Request.Heading.Profile)
}

func (d *destroy) purge() queue.Purge {
	r, session := d.job.Request, d.job.Session
	return queue.Purge{
		Seq: r.Seq, Earlier: session.Log.Record().PurgedBefore,
		Spares: func(slot queue.Slot) bool { return slot == r.Slot || session.Schedule.ComesAfter(d.job.Entry, slot) },
	}
}

// Recover does it again, since each step can be repeated.
func (d *destroy) Recover(ctx context.Context) (job.Outcome, error) {
	if d.job.Request.Body == nil {
		return d.Defaults.Recover(ctx)
	}
	d.found = true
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
	if err := cancelEarlier(ctx, d.job); err != nil {
		return nil, err
	}
	if err := d.find(ctx); err != nil {
		return nil, err
	}
	if !d.found {
		return admission.Refused(d.notFound()), nil
	}
	purge := d.purge()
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

// earlier returns the concurrent requests that came before a job.
func earlier(j *job.Job) []*schedule.Entry {
	return slices.DeleteFunc(j.Session.Schedule.Concurrent(), func(e *schedule.Entry) bool { return e.Request.Seq > j.Request.Seq })
}

// cancelEarlier ends those, since one that has yet to be served would start the sandbox again.
func cancelEarlier(ctx context.Context, j *job.Job) error {
	entries := earlier(j)
	for _, e := range entries {
		e.Cancel(nil)
	}
	for _, e := range entries {
		if err := event.Await(ctx, e.Settled.Done(), j.Services.Host.Halting.Done()); err != nil {
			return err
		}
	}
	return nil
}
