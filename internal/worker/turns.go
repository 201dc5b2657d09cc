package worker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// releaseAfter is how long a session with no sandbox awake stays owned.
	releaseAfter = 2 * time.Second
	// The record is saved after this many turns or this long, which bounds what
	// a new owner must read again and how stale LastUsed can be.
	saveEveryTurns = 256
	saveEvery      = time.Minute
)

// takeTurns is the runner. It returns errReleased once the session has been idle for long enough.
func (s *session) takeTurns(ctx context.Context) (err error) {
	for err == nil {
		switch t := s.nextTicket(); {
		case t != nil:
			err = s.takeTurn(ctx, t)
		case len(s.serving) > 0: // they keep the sandbox awake
			err = s.awaitEither(ctx, s.stir, nil)
		case closed(s.halting):
			if err = s.rest(ctx); err == nil {
				s.away(func() { <-ctx.Done() })
				return nil
			}
		default:
			err = s.idle(ctx)
		}
	}
	return err
}

func (s *session) takeTurn(ctx context.Context, t *ticket) error {
	if s.earlierKeep(t) != nil {
		s.away(func() { s.awaitEarlier(ctx, t) })
		if ctx.Err() != nil || closed(s.halting) || t.settled.isSet() {
			return context.Cause(ctx)
		}
	}
	if t.aside {
		return s.startAside(ctx, t)
	}
	return s.serve(ctx, t)
}

// awaitEither is away until one of two things happens, or ctx ends.
func (s *session) awaitEither(ctx context.Context, one, other <-chan struct{}) error {
	s.away(func() {
		select {
		case <-one:
		case <-other:
		case <-ctx.Done():
		}
	})
	return context.Cause(ctx)
}

// nextTicket gives none once the worker is halting.
func (s *session) nextTicket() *ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.waiting) > 0 && !closed(s.halting) {
		t := s.waiting[0]
		s.waiting[0], s.waiting = nil, s.waiting[1:]
		if !t.settled.isSet() {
			return t
		}
	}
	return nil
}

// idle waits for one thing to happen to a session that has nothing to run.
func (s *session) idle(ctx context.Context) error {
	if err := s.keepWatch(ctx); err != nil {
		return err
	}
	var evicted, lost <-chan struct{}
	limit := releaseAfter
	if s.seat != nil {
		evicted, limit = s.seat.offer(), s.idleTimeout()
	}
	if s.sandbox != nil {
		lost = s.sandbox.Lost()
	}
	since, full := s.idleSince, s.disk.full()
	wait := time.Until(since.Add(limit))
	if s.seat == nil && wait <= 0 {
		if s.quiet() {
			return cmp.Or(s.owned.Release(ctx), errReleased)
		}
		wait = releaseAfter
	}

	timer := time.NewTimer(wait)
	defer timer.Stop()
	var due bool
	s.away(func() {
		select {
		case <-ctx.Done():
		case <-s.stir:
		case <-s.halting:
		case <-lost:
			pause(ctx) // a guest that keeps hanging up must not keep us busy
		case <-full:
			due = true
		case <-evicted:
			due = true
		case <-timer.C:
			due = true
		}
	})
	switch {
	case ctx.Err() != nil, len(s.serving) > 0, !since.Equal(s.idleSince): // or a job came out of turn meanwhile
	case due:
		return s.rest(ctx)
	case closed(lost):
		s.disconnect()
	}
	return context.Cause(ctx)
}

func (s *session) idleTimeout() time.Duration {
	if sandbox := s.owned.Record().Sandbox; sandbox != nil && sandbox.Mode != wire.PerCall {
		if p := s.profiles[sandbox.Profile]; p != nil {
			return min(p.config.IdleTimeout, cmp.Or(p.config.DestroyAfter, p.config.IdleTimeout))
		}
	}
	return 0
}

func (s *session) quiet() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.busy == 0 && len(s.waiting) == 0 && len(s.channels) == 0 && s.owned.Settled()
}

// serve sees a request through to its result, and cleans up after it.
func (s *session) serve(ctx context.Context, t *ticket) error {
	t.startBy.beginTurn(time.Now())
	s.serving[t] = struct{}{}
	defer func() {
		delete(s.serving, t)
		s.idleSince = time.Now()
	}()
	if s.alone() && s.seat != nil && s.room.stuck() {
		s.seat.offer()
	}
	if s.alone() && (s.seat != nil && !s.seat.keep() || closed(s.disk.full())) {
		if err := s.rest(ctx); err != nil {
			return err
		}
	}
	j := s.newJob(t)
	defer j.finish()
	err := contain(s.log, func() error { return s.execute(ctx, j) })
	if errors.Is(err, errPanicked) {
		err = s.answerPanic(ctx, j)
	}
	if errors.Is(err, errHalting) {
		return nil // the request waits in the log for the next worker
	}
	if err != nil && !errors.Is(err, errWithdrawn) {
		return err
	}
	s.settle(t)
	if err := s.unreserve(ctx); err != nil { // the sandbox was never made
		return err
	}
	if !j.began.IsZero() {
		s.lastUsed = wire.InstantOf(time.Now())
	}

	if j.overran { // the second layer of the timeout: the session's next request waits for this
		return s.rest(ctx)
	}
	sandbox := s.owned.Record().Sandbox
	if s.sinceSave++; s.sinceSave >= saveEveryTurns || sandbox != nil && s.lastUsed.Time().Sub(sandbox.LastUsed.Time()) > saveEvery {
		return s.save(ctx, func(*queue.SandboxRecord) {})
	}
	return nil
}

// alone reports whether the caller's is the only job that is being served.
func (s *session) alone() bool { return len(s.serving) == 1 }

func (s *session) execute(ctx context.Context, j *job) (err error) {
	if j.shelved {
		if err := s.unshelve(ctx, j.ticket); err != nil {
			return err
		}
	}
	// On the warm path the claim finds out what the slot holds. Otherwise look
	// first: a replay must wake nothing, and an earlier owner's job must be
	// collected from the sandbox as it is.
	var state queue.State
	if s.sandbox == nil || s.borrowed || j.inherited {
		state, err = s.queue.State(ctx, j.place, j.slot)
	}
	for err == nil && j.needsResult(state) {
		switch {
		case state.Claim != nil && state.Claim.Generation > s.owned.Generation:
			err = queue.ErrNotOwner
		case j.heading.Op == wire.OpDestroy:
			state, err = s.destroy(ctx, j, state)
		case j.heading.Op == wire.OpKeep:
			state, err = s.keep(ctx, j, state)
		case j.heading.Op == wire.OpInvoke:
			state, err = s.invoke(ctx, j, state)
		default:
			state, err = s.attempt(ctx, j, state)
		}
	}
	return err
}

func (s *session) unshelve(ctx context.Context, t *ticket) error {
	e, err := s.owned.Reread(ctx, t.seq)
	if err != nil {
		return err
	}
	again, err := s.admit(ctx, e)
	if err == nil {
		t.request, t.refusal = again.request, again.refusal
	}
	return err
}

func (s *session) newClaim(t *ticket, prior queue.State) *queue.Claim {
	claim := &queue.Claim{Node: s.node, Generation: s.owned.Generation, Seq: t.seq, Attempt: 1, Request: t.hash, Origin: t.origin}
	if prior.Claim != nil {
		claim.Attempt += prior.Claim.Attempt
	}
	t.startBy.claim()
	t.renumbered = s.renumberedBoot != "" && s.sandbox != nil && s.sandbox.Info().Boot == s.renumberedBoot
	claim.Renumbered = t.renumbered
	return claim
}

// save stores the session's record with its cursor, after a change to what it says of the sandbox, if it has one.
func (s *session) save(ctx context.Context, change func(*queue.SandboxRecord)) error {
	record := s.owned.Record()
	if record.Sandbox != nil {
		changed := *record.Sandbox
		changed.LastUsed, changed.OverDisk = max(changed.LastUsed, s.lastUsed), s.disk.over.Load()
		change(&changed)
		record.Sandbox = &changed
	}
	s.sinceSave = 0
	return s.owned.Save(ctx, record)
}
