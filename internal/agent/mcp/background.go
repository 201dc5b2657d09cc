package mcp

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (s *server) addBackgroundTools() {
	addTool(s, &sdk.Tool{
		Name: "start_background_job", Title: "Start a background job", Annotations: runs(),
		Description: "Start a shell command that goes on beside later calls, such as a dev server or a long build, and get its task_id at once. " +
			"It has a new shell, and its stdin stays open. It runs until it ends, is cancelled or reaches the profile's background timeout.",
	}, startJob)
	addTool(s, &sdk.Tool{
		Name: "list_background_jobs", Title: "List background jobs", Annotations: reads(),
		Description: "List the session's background jobs that have not ended, each with its task_id.",
	}, listJobs)
	addTool(s, &sdk.Tool{
		Name: "read_background_output", Title: "Read a job's output", Annotations: reads(),
		Description: "Read the output of a background job or a pending task, whether it is running or has ended. " +
			"To get only what is new, pass the offsets that the last read returned.",
	}, readOutput)
	addTool(s, &sdk.Tool{
		Name: "write_background_input", Title: "Write to a job's stdin", Annotations: runs(),
		Description: "Write text to a background job's stdin, close its stdin, or both.",
	}, writeInput)
	addTool(s, &sdk.Tool{
		Name: "signal_background_job", Title: "Signal a job", Annotations: &sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(false)},
		Description: "Send a signal to a background job's process group: " + strings.Join(wire.Signals(), ", ") + ". To end it for certain, use cancel_sandbox_task.",
	}, signalJob)
}

func startJob(ctx context.Context, c *call, in commandArgs) (outcome, error) {
	r, err := in.request()
	if err != nil {
		return outcome{}, err
	}
	r.Background = true
	p, err := c.prepare(ctx, in.jobArgs, r)
	if err != nil {
		return outcome{}, err
	}
	// Unlike Start, Do waits a moment to see the job start or be refused. The result holds the error.
	result, _ := c.caller.Client.Do(context.WithoutCancel(ctx), p.action, p.options)
	if tooOldForExisting(p.options, result) {
		p.options.Existing = false
		result, _ = c.caller.Client.Do(context.WithoutCancel(ctx), p.action, p.options)
	}
	if task, err := c.caller.Task(result.Task, nil, nil); err == nil && cancelledByCaller(ctx) {
		api.Abandon(ctx, task)
	}
	started := p.outcome(result)
	started.ifPending = "The job runs in the background. read_background_output gives its output, check_sandbox_task waits for its end, and cancel_sandbox_task ends it."
	return started, nil
}

type job struct {
	Task      string `json:"task_id"`
	Command   string `json:"command"   jsonschema:"The start of its command."`
	Pid       int    `json:"pid"       jsonschema:"Zero while it waits for its turn."`
	Submitted string `json:"submitted"`
}

type jobList struct {
	Jobs []job `json:"jobs"`
}

func (l jobList) present() *sdk.CallToolResult {
	lines := []string{fmt.Sprintf("Background jobs: %d", len(l.Jobs))}
	for _, j := range l.Jobs {
		lines = append(lines, fmt.Sprintf("- %q, pid %d, submitted %s, task_id: %s", j.Command, j.Pid, j.Submitted, j.Task))
	}
	return text(strings.Join(lines, "\n"))
}

func listJobs(ctx context.Context, c *call, in placeArgs) (jobList, error) {
	list := jobList{Jobs: []job{}}
	p, err := c.locate(ctx, in)
	if err != nil {
		return list, err
	}
	if err := p.needsMemory(); err != nil {
		return list, advise(wire.AsError(err, wire.CodeInternal), "Use the task_id that start_background_job returned.")
	}
	jobs, err := c.caller.Client.Jobs(ctx, c.options(p))
	for _, j := range jobs {
		// Shells and forwarded ports are a person's, and a per_runtime sandbox has the jobs of other sessions too.
		if (j.Op == wire.OpRun || j.Op == wire.OpCode) && c.hasSession(cmp.Or(j.Session, c.Session)) {
			list.Jobs = append(list.Jobs, job{j.Task, j.Command, j.Pid, j.Issued.Format(time.RFC3339)})
		}
	}
	return list, err
}

// A receipt says that a job has been given something.
type receipt struct {
	Task    string `json:"task_id"`
	Message string `json:"message"`
}

func (r receipt) present() *sdk.CallToolResult { return text(r.Message) }

type inputArgs struct {
	taskArgs
	Input string `json:"input,omitempty" jsonschema:"The text, exactly: end a line with a newline."`
	Close bool   `json:"close,omitempty" jsonschema:"Close the job's stdin afterwards."`
}

func writeInput(ctx context.Context, c *call, in inputArgs) (receipt, error) {
	task, err := c.task(ctx, in.taskArgs)
	if err != nil {
		return receipt{}, err
	}
	if in.Input == "" && !in.Close {
		return receipt{}, wire.Errorf(wire.CodeInvalidRequest, "there is nothing to do: give input, close or both")
	}
	done := fmt.Sprintf("Wrote %d bytes to the job's stdin", len(in.Input))
	err = task.Write(ctx, []byte(in.Input))
	if err == nil && in.Close {
		err, done = task.CloseInput(ctx), done+", and closed it"
	}
	return receipt{in.Task, done + "."}, adviseOnJob(ctx, err)
}

type signalArgs struct {
	taskArgs
	Signal string `json:"signal" jsonschema:"Its name, such as TERM or INT."`
}

func signalJob(ctx context.Context, c *call, in signalArgs) (receipt, error) {
	task, err := c.task(ctx, in.taskArgs)
	if err != nil {
		return receipt{}, err
	}
	return receipt{in.Task, "Sent " + in.Signal + "."}, adviseOnJob(ctx, task.Signal(ctx, in.Signal))
}

func adviseOnJob(ctx context.Context, err error) error {
	switch {
	case wire.CodeOf(err) == wire.CodeNotFound:
		return advise(wire.AsError(err, wire.CodeInternal), "Get its result with check_sandbox_task.")
	case err != nil && ctx.Err() != nil:
		return advise(wire.Errorf(wire.CodeExpired, "the job has yet to start, or is not reading its stdin; what was sent may still reach it"),
			"Look at it with read_background_output before you send anything again.")
	}
	return err
}
