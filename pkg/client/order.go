package client

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// sendOrder sends a request about the job with the task's id and r.TargetHash. It does not wait for the session's turn.
func (t *Task) sendOrder(ctx context.Context, r wire.ExecutionRequest, stdout, stderr io.Writer) (*Result, error) {
	r.Profile, r.User, r.Session, r.Target = t.ref.profile, t.ref.user, t.ref.session, t.ref.id
	order := &Task{client: t.client, op: r.Op, stdout: stdout, stderr: stderr}
	err := r.Validate()
	if err == nil {
		order.ref, order.message, err = t.client.seal(newID(), t.ref.mode, &r, wire.DefaultStartDeadline)
	}
	if err != nil {
		return order.refusal(err)
	}
	return order.submitAndWait(ctx)
}

func (t *Task) steer(ctx context.Context, r wire.ExecutionRequest) error {
	result, err := t.order(ctx, r, nil, nil)
	if err == nil && result.Status != wire.StatusCompleted {
		return wire.Errorf(wire.CodeInvalidRequest, "the %s ended as %s, and may have been done in part; the job may not be reading", r.Op, result.Status)
	}
	return err
}

// Signal sends one of wire.Signals, such as "TERM", to the job's process group, once the job has started.
func (t *Task) Signal(ctx context.Context, name string) error {
	return t.steer(ctx, wire.ExecutionRequest{Op: wire.OpSignal, Signal: strings.TrimPrefix(strings.ToUpper(name), "SIG")})
}

// Write adds to a background job's stdin. It waits while the job does not read, up to the profile's timeout.
func (t *Task) Write(ctx context.Context, input []byte) error {
	for part := range slices.Chunk(input, wire.MaxInlineBytes) {
		if err := t.steer(ctx, wire.ExecutionRequest{Op: wire.OpWrite, Input: part}); err != nil {
			return err
		}
	}
	return nil
}

// CloseInput ends a background job's stdin.
func (t *Task) CloseInput(ctx context.Context) error {
	return t.steer(ctx, wire.ExecutionRequest{Op: wire.OpWrite, Close: true})
}

// Resize changes the size of a Shell's terminal.
func (t *Task) Resize(ctx context.Context, size wire.Terminal) error {
	return t.steer(ctx, wire.ExecutionRequest{Op: wire.OpResize, Terminal: &size})
}

// Cancel kills the job if it is running, or withdraws it if it is waiting, and
// returns once it has its result. It does nothing to a job that has finished.
func (t *Task) Cancel(ctx context.Context) error {
	_, err := t.order(ctx, wire.ExecutionRequest{Op: wire.OpCancel}, nil, nil)
	return err
}
