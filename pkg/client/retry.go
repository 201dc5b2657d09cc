package client

import (
	"bytes"
	"context"
	"io"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Of the requests under one id, only the first runs. A later one is a retry, and gets the first's result, if it
// asks for the same work (wire.ExecutionRequest.Work). Any other is a conflict.

// A firstRequest is the one that took the id of a Task which is a retry.
type firstRequest struct {
	hash   wire.Digest
	handle string // empty until a result names it: a claim is not signed, and a handle decides which result is accepted
}

// asksFor reports whether the request with this hash and origin is r's, or one that r is a retry of.
func (r reference) asksFor(request wire.Digest, origin *wire.Origin) bool {
	work := request // as it is for a request with no time limits
	if origin != nil {
		work = origin.Work
	}
	return r.names(request) || r.names(work) || r.work != nil && bytes.HasPrefix(work[:], r.work)
}

// sentAs reports whether the request with this hash and origin is the very one that r stands for, as far as can be told.
func (r reference) sentAs(request wire.Digest, origin *wire.Origin) bool {
	if origin == nil {
		return r.names(request)
	}
	return queue.SlotOf(origin.Message) == r.forgery
}

// conflict is r's result, if other work has taken its id.
func (r reference) conflict(worker string, request wire.Digest, origin *wire.Origin) *wire.Result {
	why := queue.IDConflict(r.id)
	why.Message += "; its task is " + r.other(request, origin).handle()
	return &wire.Result{Status: wire.StatusRefused, Worker: worker, Error: why}
}

// acceptClaim reports whether a stored claim is that of the task's work, and notes if the task is a retry.
func (t *Task) acceptClaim(claim *queue.Claim) bool {
	accepted := t.ref.asksFor(claim.Request, claim.Origin)
	if accepted && !t.ref.sentAs(claim.Request, claim.Origin) {
		t.first.CompareAndSwap(nil, &firstRequest{hash: claim.Request})
	}
	return accepted
}

// acceptResult notes if a verified result is that of an earlier request.
func (t *Task) acceptResult(stored *wire.Result) {
	if stored.ID != "" && !t.ref.sentAs(stored.Request, stored.Origin) {
		t.first.Store(&firstRequest{stored.Request, t.ref.other(stored.Request, stored.Origin).handle()})
	}
}

// detached describes an accepted request that nobody waits for. One with an id of the caller's may be a retry.
func (t *Task) detached(ctx context.Context) *Result {
	if t.mayBeRetry {
		if stored, _, _ := t.fetch(ctx); stored != nil { // if this fails, the handle still leads to the first result
			t.acceptResult(stored)
		}
	}
	return t.pending()
}

// order sends a request about the task's job. For a retry, that is the first request's job.
func (t *Task) order(ctx context.Context, r wire.ExecutionRequest, stdout, stderr io.Writer) (*Result, error) {
	r.TargetHash = t.ref.hash
	if first := t.first.Load(); first != nil {
		r.TargetHash = first.hash[:]
	}
	result, err := t.sendOrder(ctx, r, stdout, stderr)
	if wire.CodeOf(err) != wire.CodeIDConflict {
		return result, err
	}
	stored, _, _ := t.fetch(ctx) // if this fails, the worker's refusal stands
	switch first := t.first.Load(); {
	case stored != nil && stored.Error != nil && stored.Error.Code == wire.CodeIDConflict:
		result.Error = stored.Error
		return result, result.Err()
	case first != nil:
		r.TargetHash = first.hash[:]
	case t.ref.work != nil:
		r.TargetHash = t.ref.work
	default:
		return result, err
	}
	return t.sendOrder(ctx, r, stdout, stderr)
}
