package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/op"
	"github.com/sandyard-project/sandyard/internal/worker/report"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A downNode answers for the only node that can serve a session, while that is down. It runs nothing, and
// each result is a compare-and-set, so the node may come back at any point.
type downNode struct {
	member *member
	node   string
}

// answer gives a request its result if it need not wait for the node, and otherwise tells its waiters why it waits.
func (d downNode) answer(ctx context.Context, r *admission.Request) (settled bool, err error) {
	state, err := d.member.node.Slots.State(ctx, r.Place, r.Slot)
	switch {
	case err == nil && (r.RestoredIn(state) || r.Lost && state.Empty()):
		return d.member.storeUnowned(ctx, r, queue.State{}, &wire.Result{Status: wire.StatusInterrupted, Error: queue.ErrLost})
	case err != nil:
		return false, err
	case !r.NeedsResult(state): // the node may have gone down before it audited that
		return d.member.reportUnowned(ctx, r, func(report report.Report) (bool, error) {
			report.AuditAgain(state)
			return true, nil
		})
	case state.Claim != nil:
		return d.answerClaimed(ctx, r, state)
	case r.Heading.Op == wire.OpCancel:
		result, err := d.cancel(ctx, r)
		if err != nil {
			return false, err
		}
		return d.member.storeUnowned(ctx, r, state, result)
	case r.Heading.Op == wire.OpJobs, r.Heading.Op.Controls() && r.Envelope.HasDefaultDeadline():
		return d.member.storeUnowned(ctx, r, state, d.refusal("the session's jobs cannot be reached until it is back"))
	}
	d.tell(r, "the request waits for it until its start deadline. Cancel it, or give the session's files up with destroy --force")
	return false, nil
}

func (d downNode) answerClaimed(ctx context.Context, r *admission.Request, state queue.State) (settled bool, err error) {
	if backstop := backstopOf(state); time.Now().Before(backstop) {
		d.tell(r, "unless it is back by "+backstop.UTC().Format(time.RFC3339)+", the job ends as interrupted")
		return false, nil
	}
	return d.member.storeUnowned(ctx, r, state, &wire.Result{Status: wire.StatusInterrupted, Notices: state.Claim.Notices, Error: &wire.Error{
		Code:    wire.CodeSessionUnavailable,
		Message: fmt.Sprintf("the session's node %s went down, and was not back by the job's timeout; the job may have run in part or in full, so check its effects", d.node),
	}})
}

func backstopOf(claimed queue.State) time.Time {
	return claimed.Stored.Add(claimed.Claim.Timeout.Duration() + op.BackstopGrace)
}

// cancel withdraws a target that has yet to start, and returns the cancel's own result. One that has started is out of reach.
func (d downNode) cancel(ctx context.Context, r *admission.Request) (*wire.Result, error) {
	body, err := r.Envelope.Request(wire.NewestProtocol)
	if err != nil {
		return admission.Refused(wire.AsError(err, wire.CodeInvalidRequest)), nil
	}
	target, err := d.find(ctx, r, body.Target)
	switch {
	case err != nil:
		return nil, err
	case target != nil && !target.IsTarget(body.TargetHash):
		return admission.Refused(queue.IDConflict(body.Target)), nil
	case target != nil:
		if _, err := d.member.storeUnowned(ctx, target, queue.State{}, &wire.Result{Status: wire.StatusCancelled}); err != nil {
			return nil, err
		}
	}
	state, err := d.member.node.Slots.State(ctx, r.Place, queue.SlotOfID(body.Target))
	switch {
	case state.Claim != nil:
		return d.refusal("the job cannot be stopped now. It runs on if the node is back by " + backstopOf(state).UTC().Format(time.RFC3339) + ", and otherwise ends as interrupted"), err
	case state.Empty():
		return admission.Refused(op.ErrNoTarget), err
	}
	return &wire.Result{Status: wire.StatusCompleted}, err
}

// find returns the first authentic request with some id that came before r and may be unsettled, or nil.
func (d downNode) find(ctx context.Context, r *admission.Request, id string) (found *admission.Request, err error) {
	var failure error
	err = d.member.node.Placement.Find(ctx, r.Place, id, r.Seq, func(e *queue.Entry) bool {
		var candidate *admission.Request
		candidate, failure = d.member.services.Admitter.Verify(ctx, e)
		if failure == nil && candidate.ID == id {
			found = candidate
		}
		return failure == nil && found == nil
	})
	return found, errors.Join(err, failure)
}

func (d downNode) refusal(consequence string) *wire.Result {
	return admission.Refused(wire.Errorf(wire.CodeSessionUnavailable, "the session's node %s is down, so %s", d.node, consequence))
}

func (d downNode) tell(r *admission.Request, outlook string) {
	news := d.member.services.Reporter.For(r, nil).Progress("the session's node " + d.node + " is down; " + outlook)
	d.member.node.Slots.Announce(r.Place, r.Slot, news)
}

// giveUp answers a request whose session no worker may serve. A job that has started is out of reach.
func (m *member) giveUp(ctx context.Context, r *admission.Request, why *wire.Error) (settled bool, err error) {
	state, err := m.node.Slots.State(ctx, r.Place, r.Slot)
	if err != nil {
		return false, err
	}
	if !r.ClaimedIn(state) {
		return m.storeUnowned(ctx, r, queue.State{}, admission.Refused(why))
	}
	return m.storeUnowned(ctx, r, state, &wire.Result{
		Status: wire.StatusInterrupted, Notices: state.Claim.Notices, Error: wire.Errorf(why.Code, "the job may have run in part or in full, and %s", why.Message),
	})
}

// storeUnowned stores the result of a request whose session has no owner, if its slot still holds prior.
func (m *member) storeUnowned(ctx context.Context, r *admission.Request, prior queue.State, result *wire.Result) (settled bool, err error) {
	return m.reportUnowned(ctx, r, func(report report.Report) (bool, error) {
		if prior.Empty() {
			return report.StoreIfUnclaimed(ctx, result)
		}
		state, _, err := report.Store(ctx, prior, result)
		return err == nil && !r.NeedsResult(state), err
	})
}

// reportUnowned does not call a request settled until its audit records are stored, so that its entry comes round again.
func (m *member) reportUnowned(ctx context.Context, r *admission.Request, tell func(report.Report) (bool, error)) (settled bool, err error) {
	var holds []*event.Latch
	settled, err = tell(m.services.Reporter.For(r, func() func() {
		holds = append(holds, event.NewLatch())
		return holds[len(holds)-1].Set
	}))
	for _, released := range holds {
		if err := event.Await(ctx, released.Done(), nil); err != nil {
			return false, err
		}
	}
	return settled, err
}
