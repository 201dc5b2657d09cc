package client

import (
	"bytes"
	"context"
	"io"
	"iter"
	"time"

	"github.com/sandyard-project/sandyard/internal/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Of the requests under one id, only the first runs. A later one is a retry, and gets the first's result, if it
// asks for the same work (wire.ExecutionRequest.Work). Any other is a conflict.

// A firstRequest is the one that took the id of a Task which is a retry.
type firstRequest struct {
	hash   wire.Digest
	handle string // or empty, if nothing signed or computed here vouches for it
}

// asksFor reports whether the request with this hash and origin is r's, or one that r is a retry of.
func (r reference) asksFor(request wire.Digest, origin *wire.Origin) bool {
	switch {
	case r.names(request):
		return true
	case origin == nil:
		return r.request != nil && r.findTimeLimits(request)
	case r.work == nil:
		return r.names(origin.Work)
	}
	return bytes.HasPrefix(origin.Work[:], r.work)
}

// Workers of protocol 5 stored only a request's hash. The search for that hash gives up after so many bytes.
const maxSearchBytes = 128 << 20

// findTimeLimits reports whether r's request has this hash, once it is given one of the likely timeouts.
func (r reference) findTimeLimits(hash wire.Digest) bool {
	guess := r.request.Work()
	guess.Policy, guess.Groups = r.request.Policy, r.request.Groups
	envelope, hashed := wire.Envelope{Scope: r.scope, ID: r.id}, 0
	for guess.Timeout = range likelyTimeouts(r.request.Timeout) {
		for _, guess.RetrySafe = range []bool{false, true} {
			envelope.Body = wire.Marshal(guess)
			if envelope.Hash() == hash {
				return true
			}
			hashed += len(envelope.Body)
		}
		if hashed > maxSearchBytes {
			break
		}
	}
	return false
}

// likelyTimeouts gives none, the retry's own, whole seconds and minutes, and what a budget held up to a minute earlier.
func likelyTimeouts(own wire.Millis) iter.Seq[wire.Millis] {
	second, minute, hour := wire.MillisOf(time.Second), wire.MillisOf(time.Minute), wire.MillisOf(time.Hour)
	runs := []struct{ from, to, step wire.Millis }{
		{0, 0, 1},
		{own, own, 1},
		{second, hour, second},
		{hour, 12 * hour, minute},
		{second - 1, hour, second},
		{own + 1, own + minute, 1},
	}
	return func(yield func(wire.Millis) bool) {
		for _, run := range runs {
			for timeout := run.from; timeout <= run.to; timeout += run.step {
				if !yield(timeout) {
					return
				}
			}
		}
	}
}

// sentAs reports whether the request with this hash and origin is the very one that r stands for, as far as can be told.
func (r reference) sentAs(request wire.Digest, origin *wire.Origin) bool {
	if origin == nil {
		return r.names(request) && !r.expectsOrigin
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
	if first := t.first.Load(); first != nil && first.hash == claim.Request {
		return true
	}
	if !t.ref.asksFor(claim.Request, claim.Origin) {
		return false
	}
	if !t.ref.sentAs(claim.Request, claim.Origin) {
		first := &firstRequest{hash: claim.Request}
		if claim.Origin == nil { // a claim is not signed, so its origin must not decide which result is accepted
			first.handle = t.ref.other(claim.Request, nil).handle()
		}
		t.first.Store(first)
	}
	return true
}

// acceptResult notes if a verified result is that of an earlier request.
func (t *Task) acceptResult(stored *wire.Result) {
	if stored.ID != "" && !t.ref.sentAs(stored.Request, stored.Origin) {
		t.first.Store(&firstRequest{stored.Request, t.ref.other(stored.Request, stored.Origin).handle()})
	}
}

// detached describes an accepted request that nobody waits for. One with an id of the caller's may be a retry.
func (t *Task) detached(ctx context.Context) *Result {
	if t.ref.request != nil {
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
