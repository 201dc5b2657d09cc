package mcp

import (
	"context"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (s *server) addTaskTools() {
	addTool(s, &sdk.Tool{
		Name: "check_sandbox_task", Title: "Check a task", Annotations: reads(),
		Description: "Wait for a pending task or a background job, and get its result. If it is still running when the wait is over, " +
			"you get its output so far, and can call again. A task_id stays valid when this server restarts.",
	}, checkTask)
	addTool(s, &sdk.Tool{
		Name: "cancel_sandbox_task", Title: "Cancel a task", Annotations: overwrites(),
		Description: "Kill a pending task or a background job, with all of its processes, and get its result. A task that has ended is left as it is.",
	}, cancelTask)
}

// taskArgs name a task. Its id holds its place, but models pass that to every tool alike.
type taskArgs struct {
	Task    string `json:"task_id"                      jsonschema:"The task_id of an earlier result, in full."`
	Session string `json:"sandbox_session_id,omitempty" jsonschema:"Not needed: the task_id names its session."`
	Profile string `json:"profile,omitempty"            jsonschema:"Not needed: the task_id names its profile."`
}

// task is the only way from a model's task_id to a Task. The id names a user, a session and a profile, and a model can make one up.
func (c *call) task(ctx context.Context, in taskArgs) (*client.Task, error) {
	unknown := advise(wire.Errorf(wire.CodeNotFound, "there is no task %.40q", in.Task),
		"Pass the whole task_id of an earlier result. list_background_jobs has those of running background jobs.")
	task, err := c.caller.Task(in.Task, nil, nil)
	if err != nil || !c.hasSession(task.Session()) {
		return nil, unknown
	}
	all, err := c.fleet.offerWith(ctx, task.Profile())
	if err != nil {
		return nil, err
	}
	if c.barsProfile(task.Profile(), all) {
		return nil, unknown
	}
	task.OnProgress(c.progress.say)
	return task, nil
}

type checkArgs struct {
	taskArgs
	Wait *float64 `json:"wait_seconds,omitempty" jsonschema:"Wait at most this long; 0 answers at once. The default is the longest that the server allows."`
}

// checkTask only looks, so cancelling it leaves the job running.
func checkTask(ctx context.Context, c *call, in checkArgs) (outcome, error) {
	task, err := c.task(ctx, in.taskArgs)
	if err != nil {
		return outcome{}, err
	}
	wait := c.Wait
	if in.Wait != nil {
		wait, err = seconds("wait_seconds", *in.Wait)
		if err != nil {
			return outcome{}, err
		}
	}
	// However short the wait, a stored result is found and a dead fleet is noticed.
	result, err := task.Poll(ctx)
	if err != nil && result.Error == nil {
		return outcome{}, err
	}
	if result.Status == wire.StatusPending && result.Error == nil {
		result = c.caller.Wait(ctx, task, c.began.Add(min(wait, c.Wait)))
	}
	return newOutcome(result), nil
}

func cancelTask(ctx context.Context, c *call, in taskArgs) (outcome, error) {
	task, err := c.task(ctx, in)
	if err != nil {
		return outcome{}, err
	}
	if err := task.Cancel(ctx); err != nil {
		return outcome{}, err
	}
	result, _ := task.Wait(ctx) // the result holds the error
	return newOutcome(result), nil
}
