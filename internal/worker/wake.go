package worker

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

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
	after.Inspectable = !before.LacksAuthority() || before.Boot != info.Boot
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

// repeatProgress is how often the latest progress is sent again, for whoever has begun to wait since.
const repeatProgress = time.Second

// openSandbox calls the provider's Open, which may take minutes to pull an
// image. So it tells whoever waits, and gives up if the job is withdrawn.
func (s *session) openSandbox(ctx context.Context, j *job, alias *wire.Digest) (providers.Sandbox, error) {
	ctx, stop := context.WithCancel(ctx)
	var helpers conc.WaitGroup
	defer helpers.Wait()
	defer stop()

	defer j.step("sandyard.open").End()
	defer prometheus.NewTimer(s.metrics.opened.WithLabelValues(j.profile.config.Name)).ObserveDuration()

	var latest atomic.Pointer[[]byte]
	provider, ref := j.profile.provider, s.refFor(j.profile, j)
	ref.Scope = *cmp.Or(alias, &ref.Scope)
	ref.Progress = func(message string) {
		sealed := (&wire.Progress{Scope: j.place.Scope, ID: j.id, Message: message}).Seal(s.creds.Signer)
		latest.Store(&sealed)
		s.owned.Announce(j.slot, sealed)
	}
	helpers.Go(func() {
		defer stop()
		for {
			select {
			case <-time.After(repeatProgress):
				if sealed := latest.Load(); sealed != nil {
					s.owned.Announce(j.slot, *sealed)
				}
			case <-j.settled.done:
				return
			case <-s.halting:
				return
			case <-ctx.Done():
				return
			}
		}
	})

	var err error
	if ref.Egress, err = s.egressFor(ctx, j.profile, ref.Progress); err != nil {
		if j.heading.Op.RunsCode() || ctx.Err() != nil {
			return nil, err
		}
		s.borrowed = true // files need no way out; the next job opens the sandbox again
	}
	sandbox, err := s.openAsOwner(ctx, provider, ref)
	if errors.Is(err, providers.ErrUnresponsive) && ref.Handle != "" {
		s.log.Warn().Err(err).Msg("restarting a sandbox that does not answer")
		if err = s.cleanUp(ctx, s.owned.Record().Sandbox, providers.Provider.Stop); err == nil {
			sandbox, err = s.openAsOwner(ctx, provider, ref)
		}
	}
	return sandbox, err
}
