package main

import (
	"context"
	"io"
	"slices"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// taskFlags name a task. Its handle holds its profile and session, so those flags change nothing.
type taskFlags struct {
	Task string `arg:"" help:"The task of a result, as --detach prints it."`
	scopeFlags
	Session string `hidden:""`
	jsonFlag
}

func (f *taskFlags) open(a *app, stdout, stderr io.Writer) (*client.Task, error) {
	c, err := a.connect()
	if err != nil {
		return nil, outcomeUnknownError{err, f.Task}
	}
	open := c.Task
	if f.User != "" {
		open = api.Caller{Client: c, User: f.User}.Task
	}
	task, err := open(f.Task, stdout, stderr)
	if err != nil {
		return nil, err
	}
	task.OnProgress(say)
	return task, nil
}

type resultCommand struct {
	taskFlags
	outDirFlag
	Wait   bool `xor:"how" help:"Wait for the job to finish."`
	Follow bool `xor:"how" help:"Wait, and print its output as it comes."`
}

func (c *resultCommand) Run(a *app) error {
	ctx := context.Background()
	a.outDir = c.OutDir
	if c.Wait {
		task, err := c.open(a, nil, nil)
		if err != nil {
			return err
		}
		if result, err := task.Wait(ctx); err != nil && result.Stdout == nil && result.Stderr == nil || a.json {
			a.report(result)
			return nil
		}
	}
	stdout, stderr := a.outputs()
	task, err := c.open(a, stdout, stderr)
	if err != nil {
		return err
	}
	fetch := task.Poll
	if c.Follow {
		fetch = task.Wait
	}
	result, _ := fetch(ctx) // the result holds the error
	if result.Status == wire.StatusPending && result.Error == nil {
		a.status = exitPending
		if !a.json {
			say("pending: the task has not finished; --wait waits for it")
			return nil
		}
	}
	a.report(result)
	return nil
}

type cancelCommand struct{ taskFlags }

func (c *cancelCommand) Run(a *app) error {
	task, err := c.open(a, nil, nil)
	if err != nil {
		return err
	}
	err = task.Cancel(context.Background())
	if outOfReach(err) {
		return outcomeUnknownError{err, c.Task}
	} else if err != nil {
		return err
	}
	result, _ := task.Wait(context.Background()) // the result holds the error
	if result.Error != nil {
		a.report(result)
		return nil
	}
	// The job's own exit status is not this command's, which has failed only if the job may go on.
	if slices.ContainsFunc(result.Notices, func(n wire.Notice) bool { return n.Code == wire.NoticeStillRunning }) {
		a.status = exitRefused
	}
	if a.json {
		return printJSON(result)
	}
	sayNotices(result)
	if result.Status == wire.StatusCancelled {
		say("cancelled")
	} else {
		say("the task had ended already: " + string(result.Status))
	}
	return nil
}
