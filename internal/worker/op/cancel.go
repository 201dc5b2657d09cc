package op

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// ErrNoTarget refuses the cancel of a request that is unknown.
var ErrNoTarget = wire.Errorf(wire.CodeNotFound, "the session has no such request; its result may have been purged or have aged out")

// cancel stops its target, and is answered only once the target has been: until
// then, a new owner would find it unsettled and stop the target too.
func cancel(ctx context.Context, j *job.Job) (*wire.Result, error) {
	r := j.Request.Body
	target := j.Session.Schedule.Find(r.Target)
	if target != nil && !target.Request.IsTarget(r.TargetHash) {
		return nil, queue.IDConflict(r.Target)
	}
	if target != nil {
		target.Cancel(nil)
		j.Entry.Started.Set()
		return completed(), event.Await(ctx, target.Settled.Done(), nil)
	}
	j.Entry.Started.Set()
	state, err := j.Services.Admitter.Slots.State(ctx, j.Request.Place, queue.SlotOfID(r.Target))
	if err == nil && state.Empty() {
		return nil, ErrNoTarget
	}
	return completed(), err
}
