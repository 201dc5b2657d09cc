package op

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/schedule"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// controlRow returns the row of an operation that acts on another job. No quota of running jobs may keep a job from being stopped.
func controlRow(t traits) row {
	t.Order, t.Sandbox, t.Uncounted = schedule.WithTarget, schedule.ExistingSandbox, true
	return row{traits: t, start: newControl}
}

// A control is a sandbox's job that waits for its target to start.
type control struct {
	*sandboxJob
	target *schedule.Entry // nil if it has ended
}

func newControl(j *job.Job) job.Operation {
	c := &control{sandboxJob: newSandboxJob(j)}
	if j.Request.Body == nil {
		return c
	}
	c.target = j.Session.Schedule.Find(j.Request.Body.Target)
	if c.target != nil && c.target.Request.IsTarget(j.Request.Body.TargetHash) {
		body := *j.Request.Body
		body.Groups = c.target.Groups // a task's handle does not hold them
		j.Request = j.Request.With(&body, j.Request.Refusal)
	}
	return c
}

func (c *control) Answer(ctx context.Context) (*wire.Result, error) {
	r, target := c.job.Request.Body, c.target
	logs := r.Op == wire.OpLogs
	switch {
	case logs && (target == nil || c.targetRepeatsEndedJob(ctx)):
		return nil, nil
	case target == nil, target.Traits.Order == schedule.WithTarget:
		return nil, wire.Errorf(wire.CodeNotFound, "the job is not running; its result tells how it ended")
	case !target.Request.IsTarget(r.TargetHash):
		return nil, queue.IDConflict(r.Target)
	case logs && !target.Started.IsSet() && !target.Request.Inherited:
		return completed(), nil
	}
	return nil, event.Await(ctx, target.Started.Done(), target.Settled.Done())
}

// targetRepeatsEndedJob reports whether the target has the id of a job that has its result, and so will never start.
func (c *control) targetRepeatsEndedJob(ctx context.Context) bool {
	if c.target.Started.IsSet() {
		return false
	}
	state, err := c.job.Services.Admitter.Slots.State(ctx, c.target.Request.Place, c.target.Request.Slot)
	return err == nil && state.Result != nil
}
