package client

import (
	"context"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Job is a background job, a shell or a forwarded port that has not ended.
type Job struct {
	ID string `json:"id"`
	// Task is the handle for Client.Task.
	Task    string  `json:"task"`
	Session string  `json:"session"`
	Op      wire.Op `json:"op"`
	// Command is the start of its command or source, or its port.
	Command string `json:"command"`
	// Argv is the start of its argv, if it has one. Workers below protocol 7 leave it out.
	Argv []string `json:"argv,omitempty"`
	// Pid is its process's in the sandbox, and zero while it waits for its turn.
	Pid    int       `json:"pid"`
	Issued time.Time `json:"issued"`
}

// Jobs lists the Jobs of the session that the options name, oldest first.
func (c *Client) Jobs(ctx context.Context, o Options) ([]Job, error) {
	t, err := c.startJobs(ctx, o)
	if err != nil {
		return nil, err
	}
	result, err := t.Wait(ctx)
	jobs := make([]Job, len(result.jobs))
	for i, info := range result.jobs {
		ref := t.request.ref.listed(info)
		jobs[i] = Job{ID: info.ID, Task: ref.handle(), Session: info.Session, Op: info.Op, Command: info.Command, Argv: info.Argv, Pid: info.Pid, Issued: info.Issued.Time().UTC()}
	}
	return jobs, err
}

// waitsFor implements Task.WaitsFor.
func waitsFor(ctx context.Context, r *request) (*Task, error) {
	t, err := r.client.startJobs(ctx, Options{Profile: r.ref.profile, Session: r.ref.session, User: r.ref.user})
	if err != nil {
		return nil, err
	}
	result, err := t.Wait(ctx)
	if err != nil || result.turn == nil || !slices.Contains(result.turn.Waiting, r.ref.id) {
		return nil, err
	}
	return r.client.Task(t.request.ref.listed(result.turn.Holder).handle(), nil, nil)
}

func (c *Client) startJobs(ctx context.Context, o Options) (*Task, error) {
	t, _, err := c.Start(ctx, Action{request: wire.ExecutionRequest{Op: wire.OpJobs}}, Options{Profile: o.Profile, Session: o.Session, User: o.User, Groups: o.Groups})
	return t, err
}
