package session

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/schedule"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// stuckAfter outlasts an election among the NATS servers.
const stuckAfter = 15 * time.Second

// A claimLoop takes one job to its stored result. It is the only code that claims, and every operation goes through it:
//
//	Prepare → Claim → Run → Store
//	   ↑               ↓↑     ↑
//	   └─────────── Recover ──┘
//
// A job whose slot has a claim already starts at Recover. The claim is stored before the job can start, and the lease
// is checked after that. So of two workers that both think the session theirs, at most one starts it.
type claimLoop struct {
	job       *job.Job
	operation job.Operation
	// generation is that of this worker's hold on the session.
	generation uint64
	// state is what the job's slot was last seen to hold.
	state queue.State
	// mayHaveStored says that a result's write seemed to fail. Across a partition, it can have been stored all the same.
	mayHaveStored bool
}

// run returns nil once the slot needs nothing more from this job. waiting bounds the steps before the claim.
func (l *claimLoop) run(ctx, waiting context.Context) error {
	if l.mustLookFirst() {
		if err := l.look(ctx); err != nil {
			return err
		}
	}
	outcome := l.resume()
	for l.job.Request.NeedsResult(l.state) {
		if l.state.Claim != nil && l.state.Claim.Generation > l.generation {
			return queue.ErrNotOwner
		}
		var err error
		switch outcome.Next {
		case job.Prepare:
			outcome, err = l.prepare(waiting)
		case job.Claim:
			outcome, err = l.claim(ctx)
		case job.Run:
			outcome, err = l.runUnderLease(ctx)
		case job.Recover:
			l.job.Claim = l.state.Claim
			l.job.Entry.Deadline.BeginTurn(time.Now())
			outcome, err = l.operation.Recover(ctx)
		case job.Store:
			outcome, err = l.store(ctx, outcome.Result)
		}
		if err != nil {
			return err
		}
	}
	if l.mayHaveStored {
		l.job.Report.AuditAgain(l.state)
	}
	return nil
}

// mustLookFirst is false on the warm path, where the claim finds out what the slot holds. Elsewhere a
// replay must wake and cancel nothing, and an earlier owner's job must be collected from the sandbox as it is.
func (l *claimLoop) mustLookFirst() bool {
	_, ready := l.job.Session.Sandbox.State()
	return !ready || l.job.Request.Inherited || l.job.Entry.Traits.Order == schedule.AtOnce
}

func (l *claimLoop) look(ctx context.Context) (err error) {
	l.state, err = l.job.Services.Admitter.Slots.State(ctx, l.job.Request.Place, l.job.Request.Slot)
	return err
}

// resume returns the step that follows from the slot alone.
func (l *claimLoop) resume() job.Outcome {
	if l.state.Claim != nil {
		return job.Outcome{Next: job.Recover}
	}
	return job.Outcome{Next: job.Prepare}
}

// prepare ends with a claim to store, or with the result of a request that will not start.
func (l *claimLoop) prepare(ctx context.Context) (job.Outcome, error) {
	result, err := l.getReady(ctx)
	refusal, refused := errors.AsType[*wire.Error](err)
	switch {
	case ctx.Err() != nil:
		return job.Outcome{}, context.Cause(ctx)
	case refused && l.state.Claim != nil: // an earlier attempt may have run
		return job.Done(&wire.Result{Status: wire.StatusInterrupted, Error: refusal}), nil
	case refused:
		return job.Done(admission.Refused(refusal)), nil
	case result != nil:
		return job.Done(result), err
	}
	return job.Outcome{Next: job.Claim}, err
}

func (l *claimLoop) getReady(ctx context.Context) (*wire.Result, error) {
	j, r := l.job, l.job.Request
	if r.Refusal != nil {
		return nil, r.Refusal
	}
	if l.state.Empty() && event.Closed(j.Entry.Cancelled()) {
		return j.Entry.CancelledResult(), nil
	}
	if result, err := l.operation.Answer(ctx); result != nil || err != nil {
		return result, err
	}
	j.Entry.Deadline.BeginTurn(time.Now()) // only now, since Answer may wait for a job that is still queued
	if err := j.Check(ctx); err != nil {
		return nil, err
	}
	j.Entry.Checked.Set()
	if err := j.Acquire(ctx); err != nil {
		return nil, err
	}
	if err := j.Check(ctx); err != nil { // that may have taken minutes
		return nil, err
	}
	earlier := cmp.Or(l.state.Claim, &queue.Claim{})
	j.Claim = &queue.Claim{Node: j.Services.Host.Node, Generation: l.generation, Seq: r.Seq, Attempt: earlier.Attempt + 1, Request: r.Hash, Origin: r.Origin}
	if r.Body.LongRunning() && !j.Entry.Traits.Tunnels {
		j.Claim.Notices = j.Session.Notices.ForLasting(earlier.Notices)
	}
	j.Entry.Deadline.Claim()
	return nil, l.operation.Prepare(ctx)
}

func (l *claimLoop) claim(ctx context.Context) (job.Outcome, error) {
	j, r := l.job, l.job.Request
	newAttempt := l.state.Claim == nil || l.state.Claim.Attempt != j.Claim.Attempt
	stuck := l.tellIfStuck("the start of the job")
	state, won, err := j.Services.Admitter.Slots.Swap(ctx, r.Place, r.Slot, l.state, queue.State{Claim: j.Claim})
	stuck.Stop()
	l.state = state
	if !won {
		return l.resume(), err
	}
	if newAttempt && r.Body.LongRunning() {
		j.Services.Reporter.Auditor.Pending(r)
		err = j.Session.Notices.Told(ctx, j.Claim.Notices, true)
	}
	return job.Outcome{Next: job.Run}, err
}

// runUnderLease checks the lease after the claim, since a pause between the two is what lets a replaced worker start late.
func (l *claimLoop) runUnderLease(ctx context.Context) (job.Outcome, error) {
	if err := l.job.Services.Host.AwaitLease(ctx); err != nil {
		return job.Outcome{}, err
	}
	return l.operation.Run(ctx)
}

func (l *claimLoop) store(ctx context.Context, result *wire.Result) (job.Outcome, error) {
	j := l.job
	var news []wire.Notice
	if j.Entry.Traits.Order == schedule.InTurn {
		news = j.Session.Notices.ForTurn()
	}
	result.Notices = slices.Concat(cmp.Or(l.state.Claim, &queue.Claim{}).Notices, news, result.Notices)
	l.operation.Complete(result)
	stuck := l.tellIfStuck("the job's result")
	state, won, err := j.Report.Store(ctx, l.state, result)
	stuck.Stop()
	l.state, l.mayHaveStored = state, !won && state.Result == nil
	if won {
		err = j.Session.Notices.Told(ctx, news, false)
	}
	return l.resume(), err
}

// tellIfStuck tells the job's waiters of a write that has not succeeded in time, unless the timer is stopped first.
func (l *claimLoop) tellIfStuck(what string) *time.Timer {
	log, slot, report := l.job.Session.Log, l.job.Request.Slot, l.job.Report
	return time.AfterFunc(stuckAfter, func() {
		log.Announce(slot, report.Progress("NATS has yet to store "+what+", and the worker keeps trying; the operator's `yardctl status` can say why"))
	})
}

// storePanic gives a result to a job whose step has panicked. It may be running, so its sandbox is restarted.
func (l *claimLoop) storePanic(ctx context.Context) error {
	if err := l.look(ctx); err != nil || !l.job.Request.NeedsResult(l.state) {
		return err
	}
	if l.state.Claim != nil {
		l.job.Session.Sandbox.Restart(l.state.Claim.Boot)
	}
	_, _, err := l.job.Report.Store(ctx, l.state, &wire.Result{Status: wire.StatusFailed, Error: event.ErrPanicked})
	return err
}
