package main

import (
	"sync"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// batchImages keeps a session's lines from running on other programs than those of the image that an earlier
// line named. A worker cannot: that line may never have reached it, or it may be too old for images.
type batchImages struct {
	mu       sync.Mutex
	sessions map[[3]string]*namedImage
}

// A namedImage is the latest line of a session to name one.
type namedImage struct {
	line     int
	answered chan struct{}
	missing  bool // set before answered is closed
}

// admit is called for each of a session's lines, in order. It returns the refusal of one that
// must not be sent, or else what to call with its result. It may wait for an earlier line's.
func (b *batchImages) admit(l *line) (answered func(*client.Result), refusal *client.Result) {
	key := [3]string{l.options.Profile, l.options.User, l.options.Session}
	b.mu.Lock()
	earlier := b.sessions[key]
	b.mu.Unlock()
	if earlier != nil && l.options.Image == "" && l.op.Takes("image") {
		<-earlier.answered
		if earlier.missing {
			why := wire.Errorf(wire.CodeNotFound, "line %d named the session's image, and did not get it; nothing ran", earlier.line)
			refusal = &client.Result{ID: l.options.ID, Session: l.options.Session, Status: wire.StatusRefused, Error: why}
		}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if l.op == wire.OpDestroy {
		delete(b.sessions, key)
	}
	if l.options.Image == "" {
		return func(*client.Result) {}, refusal
	}
	named := &namedImage{line: l.number, answered: make(chan struct{})}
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
