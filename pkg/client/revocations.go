package client

import (
	"context"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
)

// hearRevocations starts to ask which workers are revoked, unless that has been asked lately, and returns what waits for the answer.
// The adverts bring the same news, so a client that submits or waits has no need to ask.
func (c *Client) hearRevocations(ctx context.Context) (wait func() error) {
	last := c.hearing.Load()
	if adverts := c.adverts.Load(); adverts != nil && time.Since(adverts.asked) < queue.RevocationDelay {
		return func() error { return nil }
	}
	if last == nil || time.Since(last.asked) >= queue.RevocationDelay {
		last = &hearing{asked: time.Now(), done: make(chan struct{})}
		c.hearing.Store(last)
		go func() { // it ends with one try, or at Close
			defer close(last.done)
			if _, err := c.askAdverts(c.lifetime, false); err != nil {
				c.queue.HearStored(c.lifetime)
			}
		}()
	}
	return func() error {
		select {
		case <-last.done:
			return nil
		case <-ctx.Done():
			return contextError(ctx)
		}
	}
}

// A hearing is one question about revocations, which calls share.
type hearing struct {
	asked time.Time
	done  chan struct{}
}
