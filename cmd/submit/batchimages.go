package main

import (
	"sync"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// batchImages keeps a session's lines from running without the image or the snapshots that an earlier
// line named. A worker cannot: that line may never have reached it, or it may be too old for images.
type batchImages struct {
	mu       sync.Mutex
	sessions map[[3]string]*namedImage
}

// A namedImage is the latest line of a session to name one.
type namedImage struct {
	line     int
	what     string // "image" or "snapshot"
	answered chan struct{}
	missing  bool // set before answered is closed
}

// admit is called for each of a session's lines, in order. It returns the refusal of one that
// must not be sent, or else what to call with its result. It may wait for an earlier line's.
func (b *batchImages) admit(l *line) (answered func(*client.Result), refusal *client.Result) {
	key := [3]string{l.options.Profile, l.options.User, l.options.Session}
	what := startsFrom(l)
	b.mu.Lock()
	earlier := b.sessions[key]
	b.mu.Unlock()
	if earlier != nil && what == "" && (l.op.MakesSandbox() || l.op == wire.OpSnapshot) {
		<-earlier.answered
		if earlier.missing {
			why := wire.Errorf(wire.CodeNotFound, "line %d named the session's %s, and did not get it; nothing ran", earlier.line, earlier.what)
			refusal = &client.Result{ID: l.options.ID, Session: l.options.Session, Status: wire.StatusRefused, Error: why}
		}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if l.op == wire.OpDestroy {
		delete(b.sessions, key)
	}
	if what == "" {
		return func(*client.Result) {}, refusal
	}
	named := &namedImage{line: l.number, what: what, answered: make(chan struct{})}
	b.sessions[key] = named
	return func(result *client.Result) {
		named.missing = result.Image == "" && (result.Status == wire.StatusRefused || result.Status == wire.StatusCancelled)
		if earlier != nil {
			<-earlier.answered
			named.missing = named.missing && earlier.missing
		}
		close(named.answered)
	}, nil
}

// forked notes the sessions that a fork has not made, before any of their later lines is admitted.
func (b *batchImages) forked(l *line, result *client.Result) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, session := range l.into {
		made := i < len(result.Forks) && result.Forks[i].Status == wire.StatusCompleted
		named := &namedImage{line: l.number, what: "snapshot", answered: make(chan struct{}), missing: !made}
		close(named.answered)
		b.sessions[[3]string{l.options.Profile, l.options.User, session}] = named
	}
}

// startsFrom says what kind of thing a line names for its session to be made of, if any.
func startsFrom(l *line) string {
	switch o := l.options; {
	case l.op == wire.OpFork: // its mounts are for other sessions
	case o.From != "" || len(o.Mounts) > 0:
		return "snapshot"
	case o.Image != "":
		return "image"
	}
	return ""
}
