package op

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A capture makes a snapshot of the session's files. It neither wakes the sandbox nor ends what runs there.
type capture struct{ repeatable }

func newCapture(j *job.Job) job.Operation { return capture{repeatable{job: j}} }

func (c capture) Prepare(ctx context.Context) error {
	if c.job.Session.Log.Record().Sandbox == nil {
		return sandbox.ErrNoSandbox
	}
	return c.repeatable.Prepare(ctx)
}

func (c capture) Run(ctx context.Context) (job.Outcome, error) {
	r := c.job.Request
	return bounded(ctx, c.job, func(ctx context.Context) (*wire.Result, error) {
		return withSnapshot(c.job.Session.Sandbox.Capture(ctx, r, draftOf(r)))
	})
}

// draftOf describes the snapshot that a request takes of its session.
func draftOf(r *admission.Request) snapshot.Draft {
	return snapshot.Draft{ID: snapshotID(r), Options: *cmp.Or(r.Body.Save, &wire.SnapshotOptions{})}
}

// withSnapshot returns the result of a request that has completed, unless there is an error.
func withSnapshot(s *snapshot.Record, err error) (*wire.Result, error) {
	if err != nil {
		return nil, err
	}
	return &wire.Result{Status: wire.StatusCompleted, Snapshot: new(s.Info())}, nil
}

// A removal hides a snapshot. The sessions that are made from it keep it.
type removal struct {
	job.Defaults
	job   *job.Job
	found *snapshot.Record
}

func newRemoval(j *job.Job) job.Operation { return &removal{job: j} }

// Prepare puts the id in the claim, since by a second attempt the name may stand for another snapshot.
func (r *removal) Prepare(ctx context.Context) (err error) {
	request := r.job.Request
	if r.found, err = sandbox.FindSnapshot(ctx, r.job.Services.Host.Snapshots, request, request.Body.Snapshot); err == nil {
		r.job.Claim.Snapshot = r.found.ID
	}
	return err
}

func (r *removal) Recover(context.Context) (job.Outcome, error) {
	r.found = nil
	return job.Outcome{Next: job.Run}, nil
}

func (r *removal) Run(ctx context.Context) (job.Outcome, error) {
	j := r.job
	return bounded(ctx, j, func(ctx context.Context) (*wire.Result, error) {
		removed, err := j.Services.Host.Snapshots.Remove(ctx, sandbox.SnapshotOwner(j.Request), j.Claim.Snapshot)
		switch code := wire.CodeOf(err); {
		case code == wire.CodeNotFound && r.found == nil: // by the earlier attempt
			return &wire.Result{Status: wire.StatusCompleted, Snapshot: &wire.SnapshotInfo{ID: j.Claim.Snapshot}}, nil
		case code == wire.CodeNotFound, code == wire.CodePermissionDenied:
			return admission.Refused(wire.AsError(err, code)), nil
		}
		return withSnapshot(removed, err)
	})
}

// listSnapshots lists those that one agent and user may use, or the one that the query names if there is such a one.
func listSnapshots(ctx context.Context, services *job.Services, r *admission.Request) (*wire.Result, error) {
	store, result := services.Host.Snapshots, completed()
	if r.Body.Snapshot == "" {
		after, _ := strconv.ParseUint(r.Body.After, 10, 64) // empty starts at the beginning
		page, next, err := store.List(ctx, sandbox.SnapshotOwner(r), after, r.Body.Steps)
		if next != 0 {
			result.Next = strconv.FormatUint(next, 10)
		}
		result.Snapshots = slices.DeleteFunc(page, func(s wire.SnapshotInfo) bool { return !sandbox.MayUse(r, s) })
		return result, err
	}
	found, err := sandbox.FindSnapshot(ctx, store, r, r.Body.Snapshot)
	if err == nil {
		result.Snapshots = append(result.Snapshots, found.Info())
	} else if wire.CodeOf(err) != wire.CodeNotFound {
		return admission.Refused(wire.AsError(err, wire.CodeFleetUnavailable)), nil
	}
	return result, nil
}
