package op

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A restore gives the session a snapshot's files, and returns a snapshot of those that it had.
type restore struct {
	repeatable
	target *snapshot.Record
}

func newRestore(j *job.Job) job.Operation { return &restore{repeatable: repeatable{job: j}} }

func (r *restore) Prepare(ctx context.Context) (err error) {
	j := r.job
	has := j.Session.Log.Record().Sandbox
	if has == nil {
		return sandbox.ErrNoSandbox
	}
	if r.target, err = sandbox.ResolveRestore(ctx, j.Services.Host.Snapshots, j.Request, has); err != nil {
		return err
	}
	return r.repeatable.Prepare(ctx)
}

func (r *restore) Recover(ctx context.Context) (job.Outcome, error) {
	if id := snapshotID(r.job.Request); r.job.Session.Log.Record().Sandbox.Base().Replaced == id {
		return doneBefore(ctx, r.job, id), nil
	}
	return r.repeatable.Recover(ctx)
}

func (r *restore) Run(ctx context.Context) (job.Outcome, error) {
	j := r.job
	return bounded(ctx, j, func(ctx context.Context) (*wire.Result, error) {
		if err := j.Services.Host.Snapshots.Verify(ctx, j.Request.Place.Tenant, r.target.Tree); err != nil {
			return nil, err
		}
		if err := cancelEarlier(ctx, j); err != nil {
			return nil, err
		}
		j.ReleaseSandbox()
		return withSnapshot(j.Session.Sandbox.Restore(ctx, j.Request, r.target.ID, draftOf(j.Request)))
	})
}

func (r *restore) Complete(result *wire.Result) {
	if result.Status == wire.StatusCompleted {
		result.Notices = append(result.Notices, wire.Notice{
			Code: wire.NoticeFilesRestored,
			Message: "the session has the files of " + r.job.Session.Log.Record().Sandbox.Base().Restored +
				", and any processes, background jobs and contexts have ended; " + result.Snapshot.ID + " holds the files that it had",
		})
	}
}
