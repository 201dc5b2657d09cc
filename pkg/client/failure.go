package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// ErrClosed is the cause of every error from a Client, or a Task of it, after Close.
var ErrClosed error = wire.Errorf(wire.CodeInvalidRequest, "the client is closed")

// A causedError is a result's Error, with the Go error that it was made from.
type causedError struct {
	described *wire.Error
	cause     error
}

func (e *causedError) Error() string   { return e.described.Error() }
func (e *causedError) Unwrap() []error { return []error{e.described, e.cause} }

// A shutOutError is NATS's refusal of the key, which says nothing of a request that was accepted before.
type shutOutError struct{ error }

func (e shutOutError) Unwrap() error { return e.error }

// fail gives a result an error, and so no exit code of zero.
func (r *Result) fail(status wire.Status, why *wire.Error, cause error) (*Result, error) {
	r.Status, r.Error, r.cause = status, why, cause
	if r.ExitCode == 0 {
		r.ExitCode = NoExitCode
	}
	return r, r.Err()
}

// refused turns a pending result into that of a request that was not sent.
func (r *Result) refused(err error) (*Result, error) {
	r.Task = ""
	if stoppedByCaller(err) {
		r.Status, r.Error = wire.StatusRefused, wire.Errorf(wire.CodeExpired, "the caller's context ended before the request was sent: %v", err)
		return r, err
	}
	return r.fail(wire.StatusRefused, wire.AsError(err, wire.CodeFleetUnavailable), err)
}

// unsubmitted turns a pending result into that of a request whose submit failed. unsure says that a copy may be stored all the same.
func (r *Result) unsubmitted(unsure bool, err error) (*Result, error) {
	switch {
	case !unsure:
		return r.refused(err)
	case stoppedByCaller(err):
		return r, err
	}
	return r.stillPending(err, fmt.Sprintf("the request may have been accepted, and may still run: send it again under the id %q, which runs it at most once", r.ID))
}

// stillPending gives a pending result the reason that it is not waited for. A new id would not be a safe retry.
func (r *Result) stillPending(err error, advice string) (*Result, error) {
	why := *wire.AsError(err, wire.CodeFleetUnavailable)
	why.Message, why.Retryable = why.Message+"; "+advice, false
	return r.fail(wire.StatusPending, &why, err)
}

// failed describes an accepted request whose result we could not get. It stays pending if asking again can help.
func (r *Result) failed(err error) (*Result, error) {
	if stoppedByCaller(err) {
		return r, err
	}
	why := wire.AsError(err, wire.CodeFleetUnavailable)
	if _, shutOut := errors.AsType[shutOutError](err); shutOut {
		return r.stillPending(err, "unless the key was revoked, the job goes on: fetch its task's result with the agent's new credentials")
	}
	if why.Code == wire.CodeFleetUnavailable || why.Code == wire.CodeSessionUnavailable || errors.Is(err, ErrClosed) {
		return r.stillPending(err, "the job may still run: fetch its task's result later, or send it again under the same id")
	}
	return r.fail(wire.StatusFailed, why, err)
}

// undelivered describes a job that has its result, but whose input or output did not get through on this side.
func (r *Result) undelivered(err error) (*Result, error) {
	why, described := errors.AsType[*wire.Error](err)
	switch {
	case described:
	case r.Status == wire.StatusCompleted:
		why = wire.Errorf(wire.CodeLocalIO, "%v; the job itself completed with exit code %d", err, r.ExitCode)
	default:
		why = wire.Errorf(wire.CodeLocalIO, "%v; the job itself ended as %s", err, r.Status)
	}
	return r.fail(wire.StatusFailed, why, err)
}

// contextError returns nil until ctx ends, and then an error that matches both ctx.Err and its cause.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	switch {
	case err == nil:
		return nil
	case errors.Is(cause, err):
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

func stoppedByCaller(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}
