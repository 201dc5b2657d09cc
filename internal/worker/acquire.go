package worker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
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
	created := s.owned.Record().Sandbox == nil
	if s.sandbox == nil {
		if refusal, err := s.wake(ctx, j); refusal != nil || err != nil {
			return refusal, err
		}
	}
	s.notices = append(s.notices, s.stranded.notices(ctx, j.ticket, created)...)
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
	if refusal := cmp.Or(s.checkTenure(t), s.checkNetwork(t)); refusal != nil {
		return refusal, nil
	}
	key, err := s.queue.AgentKey(ctx, t.place, t.envelope.Key)
	if err == nil {
		err = errors.Join(key.Permits(t.heading), t.startBy.check(time.Now()))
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
