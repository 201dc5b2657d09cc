package op

import (
	"context"
	"errors"

	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A fork makes the session from a snapshot. It only writes the record, so the first request that follows can start on any node.
type fork struct {
	repeatable
	origin sandbox.Origin
}

func newFork(j *job.Job) job.Operation { return &fork{repeatable: repeatable{job: j}} }

func (f *fork) Prepare(ctx context.Context) (err error) {
	j := f.job
	if j.Session.Log.Record().Sandbox != nil {
		return sandbox.ErrHasSandbox
	}
	if f.origin, err = sandbox.Resolve(ctx, j.Services.Host.Snapshots, j.Request, j.Request.Source()); err != nil {
		return err
	}
	j.Claim.Snapshot = f.origin.Snapshot.ID
	return j.Session.Sandbox.Reserve(ctx)
}

// Recover knows that the session had no sandbox when the job was claimed.
func (f *fork) Recover(ctx context.Context) (job.Outcome, error) {
	if id := f.job.Session.Log.Record().Sandbox.Base().Origin.ID; id != "" && id == f.job.Claim.Snapshot {
		return doneBefore(ctx, f.job, id), nil
	}
	return f.repeatable.Recover(ctx)
}

func (f *fork) Run(ctx context.Context) (job.Outcome, error) {
	err := f.job.Session.Sandbox.Fork(ctx, f.job.Request, f.origin)
	if errors.Is(err, sandbox.ErrHasSandbox) {
		return job.Done(admission.Refused(sandbox.ErrHasSandbox)), nil
	}
	result, err := withSnapshot(f.origin.Snapshot, err)
	return job.Done(result), err
}

// doneBefore is the outcome of a job that an earlier attempt completed. It has at least the id of its snapshot.
func doneBefore(ctx context.Context, j *job.Job, id string) job.Outcome {
	result, err := withSnapshot(j.Services.Host.Snapshots.Get(ctx, j.Request.Place.Tenant, j.Request.Place.Agent, id))
	if err != nil {
		result = &wire.Result{Status: wire.StatusCompleted, Snapshot: &wire.SnapshotInfo{ID: id}}
	}
	return job.Done(result)
}
