package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// cleanupTimeout bounds a provider's Stop or Destroy.
	cleanupTimeout = 2 * time.Minute
	// outletPatience is how long the collection of a job waits for a way out. It is within the backstop.
	outletPatience = 7 * time.Second
)

// attach connects to the sandbox that is running, as it is. opening, if
// set, is called before its processes can reach the broker.
func (s *session) attach(ctx context.Context, opening func()) error {
	if s.sandbox != nil {
		return nil
	}
	record := s.owned.Record().Sandbox
	if record == nil {
		return providers.ErrGone
	}
	provider, err := s.providerOf(ctx, record)
	if err != nil {
		return err
	}
	// A job is collected even if the way out cannot be set up. The next job will say why.
	briefly, cancel := context.WithTimeout(ctx, outletPatience)
	way, _ := s.egressFor(briefly, s.profileOf(record), nil)
	cancel()
	if opening != nil {
		opening()
	}
	ref := s.ref()
	ref.Egress, ref.Existing = way, true
	sandbox, err := s.openAsOwner(ctx, provider, ref)
	if err != nil {
		return err
	}
	s.sandbox, s.borrowed = sandbox, true
	if s.seat == nil {
		s.seat = s.room.squeezeIn()
	}
	s.watchDisk()
	return nil
}

// keepWatch reconnects an idle session to a sandbox that is thought to be
// awake, so that it is stopped in time and not taken for abandoned.
func (s *session) keepWatch(ctx context.Context) error {
	record := s.owned.Record().Sandbox
	switch {
	case s.sandbox != nil:
		return nil
	case record == nil || !record.NeedsStopping() || s.gaveUp:
		s.leaveSeat()
		return nil
	case s.seat == nil:
		s.seat = s.room.squeezeIn()
	}
	err := contain(s.log, func() error { return s.attach(ctx, nil) })
	if errors.Is(err, providers.ErrGone) && record.Mode != wire.PerCall {
		s.leaveSeat()
		return s.save(ctx, func(sandbox *queue.SandboxRecord) { sandbox.Boot, sandbox.Ended = "", true })
	}
	return fatalError(ctx, err) // otherwise the next job or the idle stop tries again
}

func (s *session) disconnect() {
	if s.sandbox != nil {
		_ = s.sandbox.Close() // there is nothing more to do with it either way
	}
	s.sandbox, s.borrowed = nil, false
}

func (s *session) leaveSeat() {
	s.disk.unwatch()
	if s.seat != nil {
		s.seat.leave()
		s.seat = nil
	}
}

// rest stops the sandbox and keeps its files, unless it is per_call or has
// outlived destroy_after. A failure is only a warning: the next job finds the
// sandbox as it is, or a sweep tries again.
func (s *session) rest(ctx context.Context) error {
	defer s.leaveSeat()
	s.disconnect()
	record := s.owned.Record()
	if record.Sandbox == nil {
		return nil
	}
	sandbox := *record.Sandbox
	sandbox.LastUsed = max(sandbox.LastUsed, s.lastUsed)
	step, remove := providers.Provider.Stop, sandbox.Mode == wire.PerCall || s.outlived(&sandbox)
	if remove {
		step = providers.Provider.Destroy
	} else if sandbox.Boot == "" {
		return nil
	}
	err := s.cleanUp(ctx, &sandbox, step)
	if fatal := fatalError(ctx, err); fatal != nil {
		return fatal
	}
	if s.gaveUp = err != nil; s.gaveUp {
		s.log.Warn().Err(err).Str("event", "cleanup_failed").Msg("could not stop a sandbox")
		return s.save(ctx, func(*queue.SandboxRecord) {})
	}
	if remove {
		s.disk.over.Store(false)
		record.Sandbox = nil
		return s.owned.Save(ctx, record)
	}
	overran := closed(s.disk.full())
	return s.save(ctx, func(sandbox *queue.SandboxRecord) { sandbox.Boot, sandbox.Ended = "", sandbox.Ended || overran })
}

// cleanUp stops or destroys a sandbox, but never on a stale lease: by then it may be another worker's.
func (s *session) cleanUp(ctx context.Context, sandbox *queue.SandboxRecord, step func(providers.Provider, context.Context, providers.Handle) error) error {
	if err := s.queue.AwaitLease(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	return contain(s.log, func() error {
		provider, err := s.providerOf(ctx, sandbox)
		if err != nil {
			return err
		}
		return step(provider, ctx, providers.Handle(sandbox.Handle))
	})
}
