package mcp

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// These steps come after a call's time is up, and add to it.
const (
	cancelPatience = 8 * time.Second
	peekPatience   = 3 * time.Second
)

// run returns a job's result, or once the wait is over a pending one with its
// output so far. The job is cancelled if the call is, and outlives a caller that has only gone away.
func (c *call) run(ctx context.Context, action client.Action, o client.Options) *client.Result {
	task, result := c.start(ctx, action, o)
	if task == nil {
		return result
	}
	if result = c.await(ctx, task, c.Wait); result.Status != wire.StatusPending {
		return result
	}
	if calledOff(ctx) {
		withdraw(ctx, task)
		return result
	}
	return c.peek(ctx, result)
}

// transfer is run for a request that needs us at its other end, and so cannot be left pending.
func (c *call) transfer(ctx context.Context, action client.Action, o client.Options) (*client.Result, error) {
	task, result := c.start(ctx, action, o)
	if task == nil {
		return nil, result.Err()
	}
	result, err := task.Wait(ctx)
	switch {
	case result.Status == wire.StatusPending:
		withdraw(ctx, task)
		return nil, advise(wire.Errorf(wire.CodeExpired, "the transfer did not finish in time, and was withdrawn; the session is busy with an earlier job, or the file is very large"),
			"Wait for that job with check_sandbox_task or end it with cancel_sandbox_task, then try again. Read part of a large file with run_command.")
	case err == nil && result.Status != wire.StatusCompleted:
		err = wire.Errorf(wire.CodeInternal, "the transfer ended as %s", result.Status)
	}
	if err != nil && len(result.Notices) > 0 { // they come only once, and may say why a file is missing
		cause := wire.AsError(err, wire.CodeInternal)
		todo := advice[cause.Code]
		for _, notice := range result.Notices {
			todo += fmt.Sprintf("\n[notice: %s]\n%s", notice.Code, notice.Message)
		}
		err = advise(cause, todo)
	}
	return result, err
}

// start is not cut short, or a job might be accepted that nobody can name. With no Task, the result says why.
func (c *call) start(ctx context.Context, action client.Action, o client.Options) (*client.Task, *client.Result) {
	task, result, _ := c.client.Start(context.WithoutCancel(ctx), action, o)
	if tooOldForExisting(o, result) {
		o.Existing = false
		return c.start(ctx, action, o)
	}
	return task, result
}

// await waits until the call is as old as wait.
func (c *call) await(ctx context.Context, task *client.Task, wait time.Duration) *client.Result {
	ctx, stop := context.WithDeadline(ctx, c.began.Add(wait))
	defer stop()
	result, err := task.Wait(ctx)
	if err != nil && ctx.Err() != nil { // the error is ours, and what there is of a result may be partial
		return &client.Result{Task: task.Handle(), Session: result.Session, Status: wire.StatusPending}
	}
	return result
}

// peek adds the output so far to a pending result, where the sandbox can give it.
func (c *call) peek(ctx context.Context, pending *client.Result) *client.Result {
	task, err := c.client.Task(pending.Task, nil, nil)
	if err != nil || errors.Is(ctx.Err(), context.Canceled) {
		return pending
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), peekPatience)
	defer stop()
	if result, _, err := task.Logs(ctx, wire.Offsets{}); err == nil {
		return result
	}
	return pending
}

// calledOff tells a caller's cancellation from a broken connection, which has its own error as the cause.
func calledOff(ctx context.Context) bool { return errors.Is(context.Cause(ctx), context.Canceled) }

func withdraw(ctx context.Context, task *client.Task) {
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), cancelPatience)
	defer stop()
	_ = task.Cancel(ctx) // if it fails, the job's own timeout ends it
}

// seconds reads an argument. It caps it where a Duration would overflow.
func seconds(name string, n float64) (time.Duration, error) {
	if n < 0 {
		return 0, wire.Errorf(wire.CodeInvalidRequest, "%s is negative", name)
	}
	return time.Duration(min(n, 1e9) * float64(time.Second)), nil
}
