package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// refusedFor is how long NATS may turn a worker away before it gives up. One that was cut off when its key was revoked learns of that no other way.
const refusedFor = deadAfter * renewEvery

const startAgain = "its sandboxes and their jobs go on, so start it again with a file from `yardctl workers add`"

var (
	errOwnKeyRevoked = errors.New("this worker's key is revoked; " + startAgain)
	errRefused       = errors.New("NATS refuses this worker's key, which is revoked or another fleet's; " + startAgain)
)

// refusals notices that the servers keep refusing a connection's credentials.
type refusals struct {
	lasting signal

	mu    sync.Mutex
	since time.Time // zero unless all tries since then have failed
}

// isRefusal goes by the text, since during a handshake the library passes on the server's words in place of its own error.
func isRefusal(err error) bool {
	text := strings.ToLower(fmt.Sprint(err))
	return slices.ContainsFunc([]error{nats.ErrAuthorization, nats.ErrAuthRevoked, nats.ErrAuthExpired}, func(refusal error) bool {
		return strings.HasSuffix(text, strings.TrimPrefix(refusal.Error(), "nats: "))
	})
}

func (r *refusals) note(err error) {
	if !isRefusal(err) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since.IsZero() {
		r.since = time.Now()
	}
	if time.Since(r.since) > refusedFor {
		r.lasting.send()
	}
}

func (r *refusals) reconnected(*nats.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.since = time.Time{}
}

// awaitShutOut returns why a worker's key is of no more use, or nil if ctx ends first.
func (c *Conn) awaitShutOut(ctx context.Context) error {
	select {
	case <-c.revocations.own:
		return errOwnKeyRevoked
	case <-c.refusals.lasting:
		return errRefused
	case <-ctx.Done():
		return nil
	}
}
