package api

import (
	"context"
	"errors"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// These two steps come after a caller's time is up, and add to it.
	cancelTimeout = 8 * time.Second
	peekTimeout   = 3 * time.Second

	// Each read of a job's output is a request of its own, so Logs reads less and less often.
	firstReadInterval, longestReadInterval = 50 * time.Millisecond, 2 * time.Second
)

// Abandon cancels a job whose caller has gone, also if ctx has ended. If that fails, the job's timeout ends it.
func Abandon(ctx context.Context, task *client.Task) {
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer stop()
	_ = task.Cancel(ctx)
}

// WaitOrAbandon is Task.Wait, and cancels the job if ctx ends first. The result is then pending.
func WaitOrAbandon(ctx context.Context, task *client.Task) (*client.Result, error) {
	result, err := task.Wait(ctx)
	if result.Status == wire.StatusPending {
		Abandon(ctx, task)
	}
	return result, err
}

// Wait returns a task's result, which holds any error. If the deadline or the end of ctx comes
// first, the job goes on and the result is pending. It then has the output so far, unless ctx was cancelled.
func (c Caller) Wait(ctx context.Context, task *client.Task, deadline time.Time) *client.Result {
	waiting, stop := context.WithDeadline(ctx, deadline)
	defer stop()
	result, err := task.Wait(waiting)
	if err == nil || waiting.Err() == nil {
		return result
	}
	// The error is ours, and what there is of a result may be partial.
	pending := &client.Result{ID: result.ID, Task: task.Handle(), Session: result.Session, Status: wire.StatusPending, ExitCode: client.NoExitCode}
	if errors.Is(ctx.Err(), context.Canceled) {
		return pending
	}
	return c.peek(ctx, pending)
}

// peek adds the output so far to a pending result, where the sandbox can give it.
func (c Caller) peek(ctx context.Context, pending *client.Result) *client.Result {
	task, err := c.Client.Task(pending.Task, nil, nil)
	if err != nil {
		return pending
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), peekTimeout)
	defer stop()
	result, _, err := task.Logs(ctx, wire.Offsets{})
	if err != nil {
		return pending
	}
	return result
}

// Logs returns a task's result with only the output from some offsets on. While there is none and the
// job runs, it waits until the deadline or the end of ctx. An error means that there is no result to give.
func Logs(ctx context.Context, task *client.Task, from wire.Offsets, deadline time.Time) (*client.Result, error) {
	if min(from.Stdout, from.Stderr) < 0 {
		return nil, wire.Errorf(wire.CodeInvalidRequest, "an offset is negative")
	}
	var last *client.Result
	for interval := firstReadInterval; ; interval = min(2*interval, longestReadInterval) {
		result, _, err := task.Logs(ctx, from)
		switch {
		case err != nil && ctx.Err() != nil && last != nil:
			return last, nil
		case err != nil && result.Error == nil:
			return nil, err
		case result.Status != wire.StatusPending, result.Error != nil, hasText(result.Stdout), hasText(result.Stderr), !time.Now().Before(deadline):
			return result, nil
		}
		last = result
		select {
		case <-time.After(min(interval, time.Until(deadline))):
		case <-ctx.Done():
			return last, nil
		}
	}
}

// hasText is false for the mere start of a character.
func hasText(output []byte) bool { return len(display.TrimSplitEnd(output)) > 0 }
