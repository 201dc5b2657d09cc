// Package api is what the agent-facing surfaces share: `submit batch`, the MCP
// tools and the gateway. It has the caller, the JSON forms of a request, a
// result and a session, and the ways to wait for a task.
package api

import (
	"context"
	"errors"
	"io"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Caller is an agent, acting for an end user or for none.
type Caller struct {
	Client *client.Client
	User   string
	Groups []string
}

// Options returns those of a request to one of the caller's sessions.
func (c Caller) Options(profile, session string) client.Options {
	return client.Options{Profile: profile, Session: session, User: c.User, Groups: c.Groups}
}

// Prepare turns a request into the client's terms. The request may name a user only if the caller has none, or the same.
func (c Caller) Prepare(r *Request) (client.Action, client.Options, error) {
	o, err := r.options()
	if err != nil {
		return client.Action{}, o, err
	}
	if c.User != "" {
		if r.User != "" && r.User != c.User || r.Groups != nil {
			return client.Action{}, o, errors.New("the caller's user and groups, as --user sets them, hold for every request")
		}
		o.User, o.Groups = c.User, c.Groups
	}
	action, err := r.action()
	return action, o, err
}

// Task opens a handle, which anyone can make up. Another user's task is not_found, like one that does not exist.
func (c Caller) Task(handle string, stdout, stderr io.Writer) (*client.Task, error) {
	task, err := c.Client.Task(handle, stdout, stderr)
	if err != nil {
		return nil, err
	}
	if task.User() != c.User {
		return nil, wire.Errorf(wire.CodeNotFound, "that user has no such task")
	}
	return task, nil
}

// Start is Client.Start, except that the end of ctx does not cut it short: a job might then be accepted that nobody can name.
func (c Caller) Start(ctx context.Context, action client.Action, o client.Options) (*client.Task, *client.Result, error) {
	return c.Client.Start(context.WithoutCancel(ctx), action, o)
}

// Run is Client.Do for a job that is of no use without its caller: if ctx ends first, the job is cancelled.
func (c Caller) Run(ctx context.Context, action client.Action, o client.Options) (*client.Result, error) {
	task, result, err := c.Start(ctx, action, o)
	if err != nil {
		return result, err
	}
	return WaitOrAbandon(ctx, task)
}
