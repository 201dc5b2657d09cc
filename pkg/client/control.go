package client

import (
	"context"
	"io"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// keptStartDeadline is how long a read of kept output waits for a worker and for the sandbox.
const keptStartDeadline = 2 * time.Minute

// A controller sends the requests that act on another request's job. They do not wait for the session's turn.
type controller struct{ target *request }

// apply sends a request that has no output, and fails unless that completes.
func (c controller) apply(ctx context.Context, r wire.ExecutionRequest) error {
	result, err := c.send(ctx, r, nil, nil)
	if err == nil && result.Status != wire.StatusCompleted {
		return wire.Errorf(wire.CodeInvalidRequest, "the %s ended as %s, and may have been done in part; the job may not be reading", r.Op, result.Status)
	}
	return err
}

// send names the job by its id and its hash. If the target is a retry, that is the first request's job.
func (c controller) send(ctx context.Context, r wire.ExecutionRequest, stdout, stderr io.Writer) (*Result, error) {
	r.TargetHash = c.target.ref.hash
	if first := c.target.first.Load(); first != nil {
		r.TargetHash = first.hash[:]
	}
	result, err := c.sendOnce(ctx, r, wire.DefaultStartDeadline, stdout, stderr)
	if wire.CodeOf(err) != wire.CodeIDConflict {
		return result, err
	}
	stored, _, _ := c.target.fetchOnce(ctx) // if this fails, the worker's refusal stands
	switch first := c.target.first.Load(); {
	case stored != nil && stored.Error != nil && stored.Error.Code == wire.CodeIDConflict:
		result.Error = stored.Error
		return result, result.Err()
	case first != nil:
		r.TargetHash = first.hash[:]
	case c.target.ref.work != nil:
		r.TargetHash = c.target.ref.work
	default:
		return result, err
	}
	return c.sendOnce(ctx, r, wire.DefaultStartDeadline, stdout, stderr)
}

// readKept asks the job's sandbox to repeat its output from some offsets on. It names
// the job by its id alone, since the claim or the result has shown by then that the id is the target's.
func (c controller) readKept(ctx context.Context, from wire.Offsets, stdout, stderr io.Writer) (*Result, error) {
	return c.sendOnce(ctx, wire.ExecutionRequest{Op: wire.OpLogs, From: &from}, keptStartDeadline, stdout, stderr)
}

func (c controller) sendOnce(ctx context.Context, r wire.ExecutionRequest, startWithin time.Duration, stdout, stderr io.Writer) (*Result, error) {
	target, own := c.target.ref, &request{client: c.target.client, progress: c.target.progress}
	if startWithin == wire.DefaultStartDeadline { // a person may be waiting to get out
		own.outageTimeout = submitTimeout
	}
	r.Profile, r.User, r.Session, r.Target = target.profile, target.user, target.session, target.id
	err := r.Validate()
	if err == nil {
		own.ref, own.message, err = own.client.seal(newID(), target.mode, &r, startWithin)
	}
	if err != nil {
		return own.pending().refused(err)
	}
	return submitAndWait(ctx, own, &streams{op: r.Op, stdout: stdout, stderr: stderr})
}
