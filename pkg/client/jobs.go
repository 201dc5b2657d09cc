package client

import (
	"context"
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
	t, _, err := c.Start(ctx, Action{request: wire.ExecutionRequest{Op: wire.OpJobs}}, Options{Profile: o.Profile, Session: o.Session, User: o.User, Groups: o.Groups})
	if err != nil {
		return nil, err
	}
	result, err := t.Wait(ctx)
	jobs := make([]Job, len(result.jobs))
	for i, info := range result.jobs {
		ref := t.request.ref
		ref.session, ref.id = info.Session, info.ID
		ref = ref.other(info.Request, &wire.Origin{Work: info.Work, Message: info.Message, Issued: info.Issued})
		jobs[i] = Job{ID: info.ID, Task: ref.handle(), Session: info.Session, Op: info.Op, Command: info.Command, Argv: info.Argv, Pid: info.Pid, Issued: info.Issued.Time().UTC()}
	}
	return jobs, err
}
