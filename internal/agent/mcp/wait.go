package mcp

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// taskAheadTimeout comes after a call's time is up, and adds to it.
const taskAheadTimeout = 3 * time.Second

// run returns a job's result, or once the wait is over a pending one with its
// output so far. The job is cancelled if the call is, and outlives a caller that has only gone away.
func (c *call) run(ctx context.Context, action client.Action, o client.Options) *client.Result {
	task, result := c.start(ctx, action, o)
	if task == nil {
		return result
	}
	result = c.caller.Wait(ctx, task, c.began.Add(c.Wait))
	if result.Status == wire.StatusPending && cancelledByCaller(ctx) {
		api.Abandon(ctx, task)
	}
	return result
}

// transfer is run for a request that needs us at its other end, and so cannot be left pending.
func (c *call) transfer(ctx context.Context, action client.Action, o client.Options) (*client.Result, error) {
	task, result := c.start(ctx, action, o)
	if task == nil {
		return nil, result.Err()
	}
	result, err := task.Wait(ctx)
	if result.Status == wire.StatusPending {
		defer api.Abandon(ctx, task)
	}
	switch {
	case result.Status == wire.StatusPending && result.Error == nil:
		why := "the session is busy with an earlier job, or the file is very large"
		if ahead := c.taskAhead(ctx, task.Handle()); ahead != "" {
			why = "the session is busy with the task " + ahead
		}
		return nil, advise(wire.Errorf(wire.CodeExpired, "the transfer did not finish in time, and was withdrawn; %s", why),
			"Wait for that job with check_sandbox_task or end it with cancel_sandbox_task, then try again. Read part of a large file with run_command.")
	case err == nil && result.Status != wire.StatusCompleted:
		err = wire.Errorf(wire.CodeInternal, "the transfer ended as %s", result.Status)
	}
	if err != nil && len(result.Notices) > 0 { // they come only once, and may say why a file is missing
		cause := wire.AsError(err, wire.CodeInternal)
		nextStep := advice[cause.Code]
		for _, notice := range result.Notices {
			nextStep += fmt.Sprintf("\n[notice: %s]\n%s", notice.Code, notice.Message)
		}
		err = advise(cause, nextStep)
	}
	return result, err
}

// taskAhead returns the task that keeps another from starting. It is "" if there is none, the model cannot reach it, or the fleet does not say.
func (c *call) taskAhead(ctx context.Context, handle string) string {
	task, err := c.caller.Task(handle, nil, nil)
	if err != nil || errors.Is(ctx.Err(), context.Canceled) {
		return ""
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), taskAheadTimeout)
	defer stop()
	ahead, err := task.WaitsFor(ctx)
	if err != nil || ahead == nil || !c.hasSession(ahead.Session()) {
		return ""
	}
	return ahead.Handle()
}

// start returns a Task, or else a result that says why there is none.
func (c *call) start(ctx context.Context, action client.Action, o client.Options) (*client.Task, *client.Result) {
	task, result, _ := c.caller.Start(ctx, action, o)
	if tooOldForExisting(o, result) {
		o.Existing = false
		return c.start(ctx, action, o)
	}
	return task, result
}

// cancelledByCaller tells a caller's cancellation from a broken connection, which has its own error as the cause.
func cancelledByCaller(ctx context.Context) bool {
	return errors.Is(context.Cause(ctx), context.Canceled)
}

// seconds reads an argument. It caps it where a Duration would overflow.
func seconds(name string, n float64) (time.Duration, error) {
	if n < 0 {
		return 0, wire.Errorf(wire.CodeInvalidRequest, "%s is negative", name)
	}
	return time.Duration(min(n, 1e9) * float64(time.Second)), nil
}
