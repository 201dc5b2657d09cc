package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/queue"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// acquire waits for capacity and opens the sandbox, or says why the job cannot start.
func (s *session) acquire(ctx context.Context, j *job) (*wire.Error, error) {
	if refusal, err := s.recheck(ctx, j.ticket); refusal != nil || err != nil {
		return refusal, err
	}
	if j.cancelled.isSet() && j.began.IsZero() {
		return nil, j.await(ctx, nil, nil) // its withdrawal is under way
	}
	if refusal := s.checkDisk(ctx, j); refusal != nil {
		return refusal, context.Cause(ctx)
	}
	// What only looks into the sandbox, or at a job there, makes none and replaces none.
	looks := j.heading.Op.Controls() || j.heading.Op == wire.OpForward || j.heading.Op == wire.OpPromote
	if looks && s.owned.Record().Sandbox == nil {
		return wire.Errorf(wire.CodeNotFound, "the session has no sandbox; run something in it first"), nil
	}
	if refusal, err := s.reserve(ctx); refusal != nil || err != nil {
		return refusal, err
	}
	if err := s.awaitCapacity(ctx, j); err != nil {
		return nil, err
	}

	if refusal := s.authorize(ctx, j.profile, j); refusal != nil {
		return refusal, context.Cause(ctx)
	}
	if s.sandbox != nil && (s.borrowed && !looks || closed(s.sandbox.Lost())) {
		s.disconnect()
	}
	if awake := s.owned.Record().Sandbox; looks && awake != nil && awake.Boot != "" {
		if err := fatalError(ctx, s.attach(ctx, nil)); err != nil {
			return nil, err
		}
	}
	if s.sandbox == nil {
		if refusal, err := s.wake(ctx, j); refusal != nil || err != nil {
			return refusal, err
		}
	}
	if err := j.pinIfNeeded(ctx); err != nil {
		return nil, err
	}
	return s.recheck(ctx, j.ticket)
}

// reserve counts the sandbox of a session that has none against its tenant's quota.
func (s *session) reserve(ctx context.Context) (*wire.Error, error) {
	if s.owned.Record().Sandbox != nil {
		return nil, nil
	}
	err := s.owned.ReserveSandbox(ctx)
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		return refusal, s.unreserve(ctx)
	}
	return nil, err
}

func (s *session) unreserve(ctx context.Context) error {
	record := s.owned.Record()
	if !record.Reserved || !s.alone() {
		return nil
	}
	record.Reserved = false
	return s.owned.Save(ctx, record)
}

// recheck repeats the parts of admission that can change while a request waits.
func (s *session) recheck(ctx context.Context, t *ticket) (*wire.Error, error) {
	record := s.owned.Record()
	switch {
	case t.refusal != nil:
		return t.refusal, nil
	case t.envelope.Issued < record.PurgedBefore:
		return wire.Errorf(wire.CodeExpired, "the request was issued before its session was destroyed and purged; nothing ran"), nil
	case t.seq < record.LostBefore:
		return wire.Errorf(wire.CodeSessionUnavailable, "the session's node was gone, and the session has been destroyed; nothing ran"), nil
	}
	if refusal := s.checkTenure(t); refusal != nil {
		return refusal, nil
	}
	key, err := s.queue.AgentKey(ctx, t.place, t.envelope.Key)
	if err == nil {
		err = errors.Join(key.Permits(t.heading), t.envelope.CheckTime(time.Now()))
	}
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		return refusal, nil
	}
	return nil, err
}

// unstarted is the result of a job that cannot start, which is a plain refusal
// only if no earlier attempt has run.
func unstarted(why *wire.Error, state queue.State) *wire.Result {
	if state.Claim != nil {
		return &wire.Result{Status: wire.StatusInterrupted, Error: why}
	}
	return refused(why)
}

// wake opens the session's sandbox, making or starting it if need be.
func (s *session) wake(ctx context.Context, j *job) (*wire.Error, error) {
	record, p := s.owned.Record(), j.profile
	before := record.Sandbox
	if before != nil && !p.holds(before) {
		return wire.Errorf(wire.CodeInvalidRequest, "the session has a %s sandbox, which is no longer the kind that its profile makes; "+
			"use another session, or destroy this one", before.Type), nil
	}

	s.borrowed, s.gaveUp = false, false
	var alias *wire.Digest
	var marking conc.WaitGroup
	var unmarked error
	if before != nil {
		alias = before.Alias
	} else if alias = s.takeSpare(p, j.place.Scope); alias != nil {
		defer s.pool.update(func() { s.pool.ours[*alias] = true })
		marking.Go(func() { unmarked = s.pool.markUsed(*alias) })
	}
	sandbox, err := s.openSandbox(ctx, j, alias)
	if marking.Wait(); err == nil && unmarked != nil {
		err = errors.Join(unmarked, sandbox.Close())
	}
	if err != nil && before == nil && alias != nil {
		s.destroySpare(ctx, *alias)
	}
	if err != nil && j.settled.isSet() {
		return nil, errWithdrawn
	}
	if err != nil && closed(s.halting) {
		return nil, errHalting
	}
	if fatal := fatalError(ctx, err); fatal != nil {
		return nil, fatal
	}
	if err != nil {
		s.log.Warn().Err(err).Msg("could not open a sandbox")
		return wire.AsError(err, wire.CodeProviderUnavailable), nil
	}
	s.sandbox = sandbox

	info, now := sandbox.Info(), wire.InstantOf(time.Now())
	after := &queue.SandboxRecord{
		Profile: p.config.Name, Type: p.config.Type, Mode: j.mode, User: j.heading.User,
		Attached: p.public.Capabilities.Attached, OverDisk: s.disk.over.Load(),
		Handle: string(info.Handle), Alias: alias, Boot: info.Boot, Created: now, LastUsed: now, Tenure: firstTenure(j.request),
	}
	if j.mode == wire.PerSession {
		after.Session = j.heading.Session
	}
	if !p.public.Capabilities.Movable {
		after.Node = s.node
	}
	if before != nil {
		after.Created, after.Tenure = before.Created, s.tenure()
		s.notices = append(s.notices, whatWasLost(before, info)...)
	}
	record.Sandbox, record.Reserved = after, false
	if err := s.owned.Save(ctx, record); err != nil {
		return nil, err
	}
	s.watchDisk()
	s.watchTenure()
	return nil, nil
}

// whatWasLost says nothing of an idle stop, which is routine.
func whatWasLost(before *queue.SandboxRecord, now providers.Info) []wire.Notice {
	switch {
	case before.Attached: // nothing there is ours to lose
	case now.Created:
		return []wire.Notice{{
			Code:    wire.NoticeSandboxRecreated,
			Message: "the session's sandbox had been removed, and this is a new one: its files and installed packages are gone",
		}}
	case before.Ended, before.Boot != "" && before.Boot != now.Boot:
		return []wire.Notice{{
			Code:    wire.NoticeSandboxRestarted,
			Message: "the sandbox was restarted: its processes and /tmp are gone; /workspace and the home directory are kept",
		}}
	}
	return nil
}

// fatalError returns the reason to let go of the session after a provider's call, if there is one.
func fatalError(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, providers.ErrSuperseded):
		return queue.ErrNotOwner
	}
	return context.Cause(ctx)
}
