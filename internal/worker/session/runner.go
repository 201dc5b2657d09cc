package session

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/op"
	"github.com/sandyard-project/sandyard/internal/worker/schedule"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// saveEveryTurns bounds how much of the log a new owner must read again.
const saveEveryTurns = 256

// allRequests is more than a session ever executes at once.
const allRequests = 1 << 30

// Why a request stops waiting.
var (
	errWithdrawn = errors.New("the request was cancelled or expired while it waited")
	errHalting   = errors.New("the worker is halting, or the session is moving")
)

// A runner serves a session's requests: those that take turns in one goroutine, and each of the others in its own.
type runner struct {
	services   *job.Services
	shared     *job.Session
	log        Log
	generation uint64
	tasks      *event.Tasks
	// begun is set once the whole backlog has been read, so that its cancels count before anything runs.
	begun  *event.Latch
	served atomic.Uint64

	// A move takes the turn between two requests. It then sets halted, and takes all of executing, of which each request holds one.
	turn, executing *semaphore.Weighted
	halted          *event.Latch
}

// takeTurns returns when ctx ends or the worker halts.
func (r *runner) takeTurns(ctx context.Context) {
	ctx, stop := r.services.Host.Halting.Until(ctx, errHalting)
	defer stop()
	for e := r.shared.Schedule.NextTurn(ctx); e != nil && r.turn.Acquire(ctx, 1) == nil; e = r.shared.Schedule.NextTurn(ctx) {
		if e.Traits.Order == schedule.UntilStarted {
			r.serveUntilStarted(ctx, e)
		} else {
			r.tasks.Do(func(ctx context.Context) error { return r.serve(ctx, e) })
		}
		r.turn.Release(1)
	}
}

// serveUntilStarted serves a request in a goroutine of its own, and returns once it has started or ended.
func (r *runner) serveUntilStarted(ctx context.Context, e *schedule.Entry) {
	ended := make(chan struct{})
	if r.tasks.Go(func(ctx context.Context) error {
		defer close(ended)
		return r.serve(ctx, e)
	}) {
		_ = event.Await(ctx, e.Started.Done(), ended)
	}
}

// serveOutOfTurn does not block.
func (r *runner) serveOutOfTurn(e *schedule.Entry) {
	r.tasks.Go(func(ctx context.Context) error {
		if err := event.Await(ctx, r.begun.Done(), nil); err != nil {
			return err
		}
		return r.serve(ctx, e)
	})
}

// serve sees a request through to its result. An error makes the worker let go of the session.
func (r *runner) serve(ctx context.Context, e *schedule.Entry) error {
	waiting, stop := e.Settled.Until(ctx, errWithdrawn)
	defer stop()
	if e.Traits.Order != schedule.AtOnce {
		waiting, stop = r.services.Host.Halting.Until(waiting, errHalting)
		defer stop()
		waiting, stop = r.halted.Until(waiting, errHalting)
		defer stop()
	}
	err := r.shared.Schedule.AwaitEarlier(waiting, e, func() bool { return r.log.Record().Sandbox != nil })
	if err == nil {
		err = r.execute(ctx, waiting, e)
	}
	switch {
	case errors.Is(err, errWithdrawn), errors.Is(err, errHalting): // the latter waits in the log for the next worker
		return nil
	case err == nil && r.served.Add(1)%saveEveryTurns == 0:
		return r.log.Update(ctx, func(*queue.Record) {})
	}
	return err
}

func (r *runner) execute(ctx, waiting context.Context, e *schedule.Entry) error {
	if e.Traits.Order != schedule.AtOnce {
		if r.executing.Acquire(waiting, 1) != nil {
			return context.Cause(waiting)
		}
		defer r.executing.Release(1)
	}
	request, err := r.wholeRequest(ctx, e)
	if err != nil {
		return cmp.Or(context.Cause(waiting), err)
	}
	j := &job.Job{Services: r.services, Session: r.shared, Entry: e, Request: request, Report: e.Report.With(request)}
	defer j.Close(ctx)
	loop := &claimLoop{job: j, operation: op.Start(j), generation: r.generation}
	defer loop.operation.Close()
	err = event.Contain(r.shared.Logger, func() error { return loop.run(ctx, waiting) })
	if ctx.Err() == nil && errors.Is(err, event.ErrPanicked) {
		err = loop.storePanic(ctx)
	}
	if err == nil {
		r.settle(e)
	}
	return err
}

// wholeRequest reads a shelved body again. The entry is left as it is, since other goroutines read it.
func (r *runner) wholeRequest(ctx context.Context, e *schedule.Entry) (*admission.Request, error) {
	if !e.Shelved {
		return e.Request, nil
	}
	stored, err := r.log.Reread(ctx, e.Request.Seq)
	if err != nil {
		return nil, err
	}
	again, err := r.services.Admitter.Admit(ctx, stored)
	if err != nil {
		return nil, err
	}
	return e.Request.With(again.Body, again.Refusal), nil
}

// withdraw answers a request that is waiting. It races the claim, and does nothing if that wins.
func (r *runner) withdraw(e *schedule.Entry, result *wire.Result) {
	r.tasks.Go(func(ctx context.Context) error {
		request, _ := r.wholeRequest(ctx, e) // only its audit record needs the body
		settled, err := e.Report.With(cmp.Or(request, e.Request)).StoreIfUnclaimed(ctx, result)
		if settled {
			r.settle(e)
		}
		return err
	})
}

func (r *runner) settle(e *schedule.Entry) {
	r.log.Settle(e.Request.Seq)
	r.shared.Schedule.Settle(e)
}
