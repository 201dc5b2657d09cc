package sandbox

import (
	"context"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// releaseAfter is how long a session with no sandbox awake stays owned.
	releaseAfter = 2 * time.Second
	// ReconnectPause paces the tries to reach a sandbox, so that one which keeps hanging up does not keep the worker busy.
	ReconnectPause = 100 * time.Millisecond
	// attachAgain follows a failure to connect to an idle sandbox.
	attachAgain = time.Minute
)

// A caretaker is the goroutine that makes every change to a sandbox that no request asks for.
type caretaker struct {
	*Owner
	// It neither connects nor asks for the session's release before these times.
	attachAt, releaseAt time.Time
}

// A plan is either a chore to do now, without the mutex, or what to wait for beside a change of the Owner.
type plan struct {
	chore   func() error
	release bool

	until                        time.Time
	lost, full, evicted, halting <-chan struct{}
}

func (p *plan) wakeBy(t time.Time) {
	if p.until.IsZero() || t.Before(p.until) {
		p.until = t
	}
}

func (c *caretaker) run(ctx context.Context, release func() bool) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		c.mu.Lock()
		next, changed := c.plan(ctx, time.Now()), c.changed
		c.mu.Unlock()
		switch {
		case next.chore != nil:
			if err := next.chore(); err != nil {
				return err
			}
			continue
		case next.release && release():
			return nil
		case next.release:
			c.releaseAt = time.Now().Add(releaseAfter)
			continue
		case next.until.IsZero():
			timer.Stop()
		default:
			timer.Reset(time.Until(next.until))
		}
		select {
		case <-changed:
		case <-timer.C:
		case <-next.lost:
		case <-next.full:
		case <-next.evicted:
		case <-next.halting:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// plan needs the mutex, as do the methods below it. A chore that calls the provider has entered its state already.
func (c *caretaker) plan(ctx context.Context, now time.Time) (next plan) {
	record := c.driver.Records.Record()
	tenure := TenureOf(record)
	if c.clearing || c.renewing == 0 && tenure.Lapsed(now) {
		if cancels := c.demand.takeCancels(); cancels != nil {
			return plan{chore: func() error {
				for _, cancel := range cancels {
					cancel()
				}
				return nil
			}}
		}
	}
	switch {
	case c.state.changing(), c.capturing:
	case c.restart != "":
		boot := c.restart
		c.restart = ""
		if record.Sandbox != nil && record.Sandbox.Boot == boot {
			return c.transition(ctx, Stopping, c.driver.kill)
		}
		c.announce()
		return c.plan(ctx, now)
	case c.driver.lastUseIsStale():
		return plan{chore: func() error { return c.driver.save(func(*queue.SandboxRecord) {}) }}
	case len(c.demand.uses) > 0, c.renewing > 0, c.clearing:
	case c.state.Asleep():
		next = c.planAsleep(ctx, record, now)
	default:
		next = c.planAwake(ctx, record.Sandbox, now)
	}
	if tenure != nil && !tenure.Lapsed(now) {
		next.wakeBy(tenure.Ends.Time())
	}
	return next
}

// planAwake is for a sandbox that is Running or Detached, and that no job uses.
func (c *caretaker) planAwake(ctx context.Context, sandbox *queue.SandboxRecord, now time.Time) plan {
	next := plan{full: c.driver.disk.full(), evicted: c.demand.slot.Evicted(), halting: c.driver.host.Halting.Done()}
	idle, idleEnds := c.demand.expected == 0, c.demand.idleSince.Add(c.driver.idleTimeout(sandbox))
	if idle && !now.Before(idleEnds) || sandbox.Tenure.Lapsed(now) || event.Closed(next.full) || event.Closed(next.evicted) || event.Closed(next.halting) {
		return c.stop(ctx, sandbox, now)
	}
	if !idle {
		return next
	}
	next.wakeBy(idleEnds)
	if c.state == Running {
		connection := c.connection
		next.lost = connection.lost
		if event.Closed(next.lost) {
			c.attachAt = now.Add(ReconnectPause)
			next.chore = func() error {
				c.Disconnect(connection)
				return nil
			}
		}
		return next
	}
	if now.Before(c.attachAt) {
		next.wakeBy(c.attachAt)
		return next
	}
	// Connected, it has its way out, is stopped in time, and is not taken for abandoned.
	c.attachAt = now.Add(attachAgain)
	c.demand.forceSlot()
	return c.transition(ctx, Starting, c.driver.reattach)
}

// planAsleep is for a sandbox that is Absent, Stopped or Abandoned.
func (c *caretaker) planAsleep(ctx context.Context, record queue.Record, now time.Time) plan {
	c.attachAt = time.Time{}
	switch {
	case c.state == Stopped && c.hasExpired(record.Sandbox, now):
		return c.stop(ctx, record.Sandbox, now)
	case c.demand.expected > 0:
		return plan{}
	case record.Reserved: // the sandbox was never made
		return c.transition(ctx, Stopping, c.driver.unreserve)
	}
	at := c.demand.idleSince.Add(releaseAfter)
	if at.Before(c.releaseAt) {
		at = c.releaseAt
	}
	return plan{until: at, release: !now.Before(at)}
}

// hasExpired reports whether the lifetime is over, or destroy_after has passed with no request on its way.
func (c *caretaker) hasExpired(sandbox *queue.SandboxRecord, now time.Time) bool {
	return sandbox.Tenure.Over(now) || c.demand.expected == 0 && c.driver.outlived(sandbox)
}

// stop keeps the sandbox's files, unless it was for one call or has expired.
func (c *caretaker) stop(ctx context.Context, sandbox *queue.SandboxRecord, now time.Time) plan {
	if sandbox.Mode == wire.PerCall || c.hasExpired(sandbox, now) {
		return c.transition(ctx, Stopping, c.driver.expire)
	}
	return c.transition(ctx, Stopping, c.driver.stop)
}

func (c *caretaker) transition(ctx context.Context, state State, work transition) plan {
	finish := c.begin(ctx, state)
	return plan{chore: func() error { return finish(work) }}
}
