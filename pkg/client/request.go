package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// submitTimeout outlasts an election among the NATS servers.
	submitTimeout = 15 * time.Second
	// outageTimeout is how long a waiting client keeps trying while the fleet is down. It says so after newsAfter.
	outageTimeout, newsAfter = 45 * time.Second, 4 * time.Second
	// Events can be lost, so a waiting client also polls, less and less often.
	firstPoll, slowestPoll = 200 * time.Millisecond, 2 * time.Second
)

// A request takes one signed request to the fleet, and finds its verified result there.
//
// Of the requests under one id, only the first runs. A later one is a retry, and gets the first's result,
// if it asks for the same work (wire.ExecutionRequest.Work). Any other is a conflict.
type request struct {
	client   *Client
	ref      reference
	message  []byte // until it is submitted
	progress *progress
	// outageTimeout, if set, replaces the usual one.
	outageTimeout time.Duration
	// mayBeRetry says that it was sent from here, under an id of the caller's.
	mayBeRetry bool
	// first is set once it is known to be a retry.
	first atomic.Pointer[firstRequest]
}

// A firstRequest is the one that took the id of a retry.
type firstRequest struct {
	hash   wire.Digest
	handle string // empty until a result names it: a claim is not signed, and a handle decides which result is accepted
}

// submit sends the same request until it is accepted. unsure says that a copy went unanswered, and so may be stored too.
// followed tells the worker that somebody will read the job's output as it comes.
func (r *request) submit(ctx context.Context, followed bool) (unsure bool, err error) {
	hints := queue.Hints{Followed: followed, Trace: traceparent(ctx)}
	err = r.client.persist(ctx, submitTimeout, func() error {
		r.message = r.client.signAgain(&r.ref, r.message)
		err := r.client.queue.Submit(ctx, r.ref.scope, r.message, hints)
		unsure = unsure || err != nil && wire.CodeOf(err) == "" && !queue.Unsent(err)
		return err
	})
	r.message = nil
	return unsure, err
}

// persist is Client.persist for a caller who waits for an accepted request. It tells them of an outage, and of its end.
func (r *request) persist(ctx context.Context, exchange func() error) error {
	last, timeout, told := time.Now(), cmp.Or(r.outageTimeout, outageTimeout), false
	var waited time.Duration
	err := r.client.persist(ctx, timeout, func() error {
		err := exchange()
		// One try alone is no outage, however long it took: this program may have been suspended.
		waited, last = waited+min(time.Since(last), newsAfter/2), time.Now()
		if err != nil && wire.CodeOf(err) == "" && ctx.Err() == nil && !told && waited >= newsAfter {
			told = true
			news := fmt.Sprintf("the fleet does not answer (%s); waiting up to %v for it", r.client.outage(err), timeout)
			if r.client.queue.Conn().ShutOut() != nil {
				news = fmt.Sprintf("NATS refuses the key; waiting up to %v for its file to be replaced", newFileTimeout)
			}
			r.progress.tell(news)
		}
		return err
	})
	if told && err == nil {
		r.progress.tell("the fleet answers again")
	}
	return err
}

func (r *request) watch() (*queue.Watch, error) {
	if err := r.client.closedError(); err != nil {
		return nil, err
	}
	return r.client.queue.Watch(r.ref.scope, queue.SlotOfID(r.ref.id), r.ref.forgery), nil
}

// await returns the verified result, and calls started when it sees a claim. fetchNow says that watch may have missed either.
func (r *request) await(ctx context.Context, watch *queue.Watch, fetchNow bool, started func()) (*wire.Result, error) {
	began := time.Now()
	intervals := backoff.ExponentialBackOff{InitialInterval: firstPoll, Multiplier: 2, MaxInterval: slowestPoll}
	poll := time.NewTimer(firstPoll)
	defer poll.Stop()
	if fetchNow {
		poll.Reset(0)
	}
	for {
		select {
		case <-ctx.Done():
			return nil, contextError(ctx)

		case <-r.client.lifetime.Done():
			return nil, ErrClosed

		case event := <-watch.Events:
			if err := r.client.hearRevocations(ctx)(); err != nil {
				return nil, err
			}
			// Anyone in the tenant can send an event, so only what is stored counts against a request.
			switch {
			case event.Progress != nil:
				p, err := r.client.creds().Trust.OpenProgress(event.Progress)
				if err == nil && p.Scope == r.ref.scope && p.ID == r.ref.id {
					r.progress.tell(p.Message)
				}
			case event.Claim == nil:
				if result, err := r.client.verify(r.ref, event); err == nil {
					return result, nil
				}
			case r.ref.names(event.Claim.Request):
				started()
			default:
				poll.Reset(0)
			}

		case <-poll.C:
			result, claimed, err := r.poll(ctx, began)
			if result != nil || err != nil {
				return result, err
			}
			if claimed {
				started()
			}
			poll.Reset(intervals.NextBackOff())
		}
	}
}

// poll reads the result for a wait that began at some time. If there is none, it also requires a worker to wait for.
func (r *request) poll(ctx context.Context, began time.Time) (result *wire.Result, claimed bool, err error) {
	err = r.persist(ctx, func() (err error) {
		result, claimed, err = r.fetchOnce(ctx)
		if result == nil && err == nil {
			_, err = r.client.askAdverts(ctx, false)
		}
		if local := r.client.local; err != nil && local != nil && local.StoppedSince(began) {
			return wire.Errorf(wire.CodeFleetUnavailable, "the local fleet was stopped") // on purpose, so we do not revive it
		}
		return err
	})
	return result, claimed, err
}

// fetch returns the verified result, or nil if there is none yet.
func (r *request) fetch(ctx context.Context) (result *wire.Result, err error) {
	err = r.client.persist(ctx, askTimeout, func() (err error) {
		result, _, err = r.fetchOnce(ctx)
		return err
	})
	return result, err
}

// fetchOnce makes one try at reading the result.
func (r *request) fetchOnce(ctx context.Context) (result *wire.Result, claimed bool, err error) {
	heard := r.client.hearRevocations(ctx)
	for _, slot := range []queue.Slot{queue.SlotOfID(r.ref.id), r.ref.forgery} {
		state, err := r.client.queue.Fetch(ctx, r.ref.scope, slot)
		switch {
		case err != nil:
			return nil, false, err
		case state.Claim != nil:
			return r.judgeClaim(state.Claim), true, nil
		case !state.Empty():
			if err = heard(); err == nil {
				result, err = r.client.verify(r.ref, state)
			}
			return result, false, err
		}
	}
	purged, err := r.client.queue.PurgeMark(ctx, r.ref.scope)
	if purged.Covers(r.ref.issued, queue.SlotOfID(r.ref.id)) || purged.Covers(r.ref.issued, r.ref.forgery) || time.Since(r.ref.issued.Time()) > queue.LogAge {
		return &wire.Result{Status: wire.StatusInterrupted, Error: wire.Errorf(wire.CodeNotFound,
			"the task has no stored result: its session was purged, or it is older than results are kept; the job may have run")}, false, nil
	}
	if lost, _ := r.client.queue.LostBefore(ctx); err == nil && r.ref.issued < lost { // if this fails, the next poll asks again
		return &wire.Result{Status: wire.StatusInterrupted, Error: queue.ErrLost}, false, nil
	}
	return nil, false, err
}

// judgeClaim returns nil if the claimed job is ours and can still get a result. It notes if the request is a retry.
func (r *request) judgeClaim(claim *queue.Claim) *wire.Result {
	if !r.ref.asksFor(claim.Request, claim.Origin) {
		return r.ref.conflict(claim.Node, claim.Request, claim.Origin)
	}
	if !r.ref.sentAs(claim.Request, claim.Origin) {
		r.first.CompareAndSwap(nil, &firstRequest{hash: claim.Request})
	}
	if time.Since(r.ref.issued.Time()) > queue.LogAge+claim.Timeout.Duration() {
		return &wire.Result{Status: wire.StatusInterrupted, Worker: claim.Node, Error: &wire.Error{
			Code:    wire.CodeSessionUnavailable,
			Message: "the job's worker stayed away until the request had left the log; it may have run in part or in full, so check its effects",
		}}
	}
	return nil
}

// pending describes the request as one that has no result yet.
func (r *request) pending() *Result {
	result := &Result{ID: r.ref.id, Session: r.ref.session, Task: r.ref.handle(), Status: wire.StatusPending, ExitCode: NoExitCode}
	if first := r.first.Load(); first != nil {
		result.Repeated, result.Task = true, cmp.Or(first.handle, result.Task)
	}
	return result
}

// detached describes an accepted request that nobody waits for. One with an id of the caller's may be a retry.
func (r *request) detached(ctx context.Context) *Result {
	if r.mayBeRetry {
		if stored, _, _ := r.fetchOnce(ctx); stored != nil { // if this fails, the handle still leads to the first result
			r.noteFirst(stored)
		}
	}
	return r.pending()
}

// finished describes the request by its verified result.
func (r *request) finished(stored *wire.Result) *Result {
	r.noteFirst(stored)
	return r.pending().fill(stored)
}

// noteFirst notes if a verified result is that of an earlier request.
func (r *request) noteFirst(stored *wire.Result) {
	if stored.ID != "" && !r.ref.sentAs(stored.Request, stored.Origin) {
		r.first.Store(&firstRequest{stored.Request, r.ref.other(stored.Request, stored.Origin).handle()})
	}
}

// fetchOutputs reads the parts that a signed result names. A replica may have yet to get one.
func (r *request) fetchOutputs(ctx context.Context, stored *wire.Result, result *Result) error {
	if len(stored.OutputParts) == 0 {
		return nil
	}
	var whole []byte
	for _, digest := range stored.OutputParts {
		if err := r.client.persist(ctx, askTimeout, func() error {
			state, err := r.client.queue.Fetch(ctx, r.ref.scope, queue.SlotOf(digest))
			if err == nil && wire.PartDigest(state.Result) != digest {
				return errors.New("a part of the outputs is missing, or altered")
			}
			whole = append(whole, state.Result...)
			return err
		}); err != nil {
			return err
		}
	}
	var displays wire.Displays
	if err := wire.Unmarshal(whole, &displays); err != nil {
		return wire.Errorf(wire.CodeInternal, "read the cell's outputs: %v", err)
	}
	result.Outputs = displays.Outputs
	return nil
}
