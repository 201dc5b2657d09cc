package client

import (
	"cmp"
	"context"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Create makes the session's sandbox now. When its lifetime ends, its jobs are
// cancelled and it is destroyed, or paused if the terms say so.
func Create(terms wire.Terms, lifetime time.Duration) Action {
	return Action{request: wire.ExecutionRequest{Op: wire.OpKeep, Terms: &terms, Lifetime: wire.MillisOf(lifetime)}}
}

// Keep gives a sandbox a new lifetime, counted from now, and so resumes one
// that is paused. Like Extend and Pause, it does not wait for the session's turn.
func Keep(lifetime time.Duration) Action {
	return Action{request: wire.ExecutionRequest{Op: wire.OpKeep, Lifetime: wire.MillisOf(lifetime)}}
}

// Extend is Keep, except that it never shortens a lifetime.
func Extend(lifetime time.Duration) Action {
	action := Keep(lifetime)
	action.request.Extend = true
	return action
}

// Pause cancels a sandbox's jobs and stops it. It keeps its files, and refuses work until a Keep.
func Pause() Action { return Action{request: wire.ExecutionRequest{Op: wire.OpKeep, Pause: true}} }

// Session describes the one that the options name, in a per_session profile. It is nil if that has no sandbox.
func (c *Client) Session(ctx context.Context, o Options) (*wire.SessionInfo, error) {
	if o.Profile == "" {
		adverts, err := c.describe(ctx, false)
		if err != nil {
			return nil, err
		}
		o.Profile = c.defaultProfile(adverts)
	}
	name := cmp.Or(o.Session, DefaultSession)
	sessions, err := c.sessions(ctx, &wire.ExecutionRequest{Op: wire.OpSessions, Profile: o.Profile, Session: name, User: o.User})
	for _, s := range sessions { // an older worker lists them all
		if s.Session == name {
			return &s, nil
		}
	}
	return nil, err
}
