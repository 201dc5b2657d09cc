package client

import (
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// earlyWatchTimeout is how long Start keeps listening for a Wait that has yet to be called.
const earlyWatchTimeout = time.Second

// A Task is a request that has been accepted. Cancel, Signal, Write, CloseInput and
// Resize may be called during Wait; Wait, Poll and Logs must not overlap. It needs no closing.
type Task struct {
	request *request
	streams *streams

	// early, if set, has listened since before the request was sent. Whoever stops earlyExpiry in time must close it.
	early       *queue.Watch
	earlyExpiry *time.Timer
}

// Task returns the task with this handle, which must be one of this agent's.
// stdout and stderr may be nil; otherwise Wait writes the job's output to them,
// live if it is still running.
func (c *Client) Task(handle string, stdout, stderr io.Writer) (*Task, error) {
	ref, err := parseHandle(handle, c.creds().Record)
	if err != nil {
		return nil, err
	}
	return &Task{request: &request{client: c, ref: ref}, streams: &streams{stdout: stdout, stderr: stderr}}, nil
}

// Handle returns the opaque text that Client.Task takes, in any process.
func (t *Task) Handle() string { return t.request.ref.handle() }

// User returns the end user that the request acted for, if any.
func (t *Task) User() string { return t.request.ref.user }

// Profile returns the profile that the request was made under.
func (t *Task) Profile() string { return t.request.ref.profile }

// Session returns the session that the handle names. See SessionVerified.
func (t *Task) Session() string { return t.request.ref.session }

// SessionVerified reports whether the request is certain to have named Session, even if the handle has been edited.
// It is false for a request that has an id of the caller's, under a per_call or per_runtime profile.
func (t *Task) SessionVerified() bool {
	r := t.request.ref
	return r.mode == wire.PerSession || r.id == idInSession(r.id[:min(len(r.id), generatedIDLength)], r.mode, r.session)
}

// OnProgress sets what Options.Progress does, for a Task that came from a handle.
func (t *Task) OnProgress(show func(message string)) { t.request.progress = &progress{show: show} }

// Poll returns the result if there is one, and else a pending one. Its contract is
// that of Do. One that returns a final result counts as the Task's Wait.
func (t *Task) Poll(ctx context.Context) (*Result, error) {
	stored, err := t.request.fetch(ctx)
	switch {
	case err != nil:
		return t.request.pending().failed(err)
	case stored == nil:
		return t.request.pending(), nil
	}
	return t.Wait(ctx)
}

// Wait returns the result, with the contract of Do. It may be called once.
func (t *Task) Wait(ctx context.Context) (*Result, error) {
	if t.early != nil && t.earlyExpiry.Stop() {
		defer t.early.Close()
		return receive(ctx, t.request, t.streams, t.early, false)
	}
	watch, err := t.request.watch()
	if err != nil {
		return t.request.pending().failed(err)
	}
	defer watch.Close()
	return receive(ctx, t.request, t.streams, watch, true)
}

// Logs does not wait for the job. It is Poll with only the output from some
// offsets on, which a pending result has too, and returns the offsets to go on from.
// The Task's writers get all of it, and a later Wait gives them the rest.
//
// If they miss any, the error has wire.CodeOutputLost, and the offsets are still good.
func (t *Task) Logs(ctx context.Context, from wire.Offsets) (*Result, wire.Offsets, error) {
	return readLogs(ctx, t.request, t.streams, from)
}

// WaitsFor returns the task that has the session's turn, if this one waits for it. Otherwise it
// returns nil, as it also does behind wire.MaxWaitingListed others, and with a worker below protocol 10.
func (t *Task) WaitsFor(ctx context.Context) (*Task, error) { return waitsFor(ctx, t.request) }

// Signal sends one of wire.Signals, such as "TERM", to the job's process group, once the job has started.
func (t *Task) Signal(ctx context.Context, name string) error {
	return controller{t.request}.apply(ctx, wire.ExecutionRequest{Op: wire.OpSignal, Signal: strings.TrimPrefix(strings.ToUpper(name), "SIG")})
}

// Write adds to a background job's stdin. It waits while the job does not read, up to the profile's timeout.
func (t *Task) Write(ctx context.Context, input []byte) error {
	for part := range slices.Chunk(input, wire.MaxInlineBytes) {
		if err := (controller{t.request}).apply(ctx, wire.ExecutionRequest{Op: wire.OpWrite, Input: part}); err != nil {
			return err
		}
	}
	return nil
}

// CloseInput ends a background job's stdin.
func (t *Task) CloseInput(ctx context.Context) error {
	return controller{t.request}.apply(ctx, wire.ExecutionRequest{Op: wire.OpWrite, Close: true})
}

// Resize changes the size of a Shell's terminal.
func (t *Task) Resize(ctx context.Context, size wire.Terminal) error {
	return controller{t.request}.apply(ctx, wire.ExecutionRequest{Op: wire.OpResize, Terminal: &size})
}

// Cancel kills the job if it is running, or withdraws it if it is waiting, and
// returns once it has its result. It does nothing to a job that has finished.
func (t *Task) Cancel(ctx context.Context) error {
	_, err := controller{t.request}.send(ctx, wire.ExecutionRequest{Op: wire.OpCancel}, nil, nil)
	return err
}
