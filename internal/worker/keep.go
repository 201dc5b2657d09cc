package worker

import (
	"cmp"
	"context"
	"reflect"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// keep is attempt for a keep request. Each step can be repeated, so one that
// an earlier owner claimed is simply done again.
func (s *session) keep(ctx context.Context, j *job, state queue.State) (queue.State, error) {
	if refusal, err := s.readyToKeep(ctx, j); refusal != nil || err != nil {
		return s.conclude(ctx, j, state, unstarted(refusal, state), err)
	}
	state, won, err := s.queue.Swap(ctx, j.place, j.slot, state, queue.State{Claim: s.newClaim(j.ticket, state)})
	if !won {
		return state, err
	}
	now := time.Now()
	s.lastUsed = wire.InstantOf(now)
	if err := s.save(ctx, func(sandbox *queue.SandboxRecord) { setLifetime(sandbox, j.request, now) }); err != nil {
		return state, err
	}
	s.watchTenure()
	return s.conclude(ctx, j, state, &wire.Result{Status: wire.StatusCompleted}, s.lapse(ctx))
}

// setLifetime applies a keep. An extend never shortens a lifetime, not even one that a pause has interrupted, and no end is the longest.
func setLifetime(sandbox *queue.SandboxRecord, r *wire.ExecutionRequest, now time.Time) {
	tenure := *cmp.Or(sandbox.Tenure, &wire.Tenure{})
	ends, endless := tenure.Ends, sandbox.Tenure == nil
	if tenure.Suspended {
		ends, endless = sandbox.EndsAfterPause, sandbox.EndlessAfterPause
	}
	tenure.Ends, tenure.Suspended = wire.InstantOf(now.Add(r.Lifetime.Duration())), r.Pause
	sandbox.Tenure, sandbox.EndsAfterPause, sandbox.EndlessAfterPause = &tenure, 0, false
	switch {
	case r.Pause:
		sandbox.EndsAfterPause, sandbox.EndlessAfterPause = ends, endless
	case r.Extend && endless:
		sandbox.Tenure = nil
	case r.Extend:
		tenure.Ends = max(tenure.Ends, ends)
	}
}

// readyToKeep makes the sandbox, if the request brings terms for one.
func (s *session) readyToKeep(ctx context.Context, j *job) (*wire.Error, error) {
	if refusal, err := s.recheck(ctx, j.ticket); refusal != nil || err != nil {
		return refusal, err
	}
	terms, p := j.request.Terms, j.profile
	if limit := p.config.DestroyAfter; limit > 0 && j.request.Lifetime.Duration() > limit {
		return wire.Errorf(wire.CodeInvalidRequest, "the profile %q allows a lifetime of at most %v (destroy_after)", p.config.Name, limit), nil
	}
	if terms != nil && terms.Narrowed {
		if refusal := p.cannotNarrow(); refusal != nil {
			return refusal, nil
		}
		if err := egress.CheckHosts(terms.Hosts); err != nil {
			return wire.AsError(err, wire.CodeInvalidRequest), nil
		}
	}
	switch exists, tenure := s.owned.Record().Sandbox != nil, s.tenure(); {
	case !exists && terms == nil:
		return errNoSandbox, nil
	case !exists:
		return s.acquire(ctx, j)
	case terms != nil && (tenure == nil || !reflect.DeepEqual(*terms, tenure.Terms)):
		return wire.Errorf(wire.CodeInvalidRequest, "the session has a sandbox already, and terms are fixed when one is made"), nil
	}
	return s.authorize(ctx, p, j), context.Cause(ctx)
}

func (p *profile) cannotNarrow() *wire.Error {
	if p.enforces(wire.LimitNetwork) && (p.public.Capabilities.Brokered || p.config.Policy.NetworkEgress == config.EgressDeny) {
		return nil
	}
	return wire.Errorf(wire.CodePolicyUnenforceable, "the provider of profile %q cannot narrow one sandbox's network", p.config.Name)
}

// firstTenure is stored with a new sandbox, so that none is ever without the terms that it was asked for with.
func firstTenure(r *wire.ExecutionRequest) *wire.Tenure {
	if r.Terms == nil {
		return nil
	}
	return &wire.Tenure{Terms: *r.Terms, Ends: wire.InstantOf(time.Now().Add(r.Lifetime.Duration()))}
}

var errNoSandbox = wire.Errorf(wire.CodeNotFound, "the session has no sandbox: it has had none, or that was destroyed or reached the end of its lifetime")

func (s *session) tenure() *wire.Tenure {
	if sandbox := s.owned.Record().Sandbox; sandbox != nil {
		return sandbox.Tenure
	}
	return nil
}

// checkTenure refuses work for a sandbox that is paused, or gone when it was wanted.
func (s *session) checkTenure(t *ticket) *wire.Error {
	switch r, tenure, now := t.request, s.tenure(), time.Now(); {
	case r.Op == wire.OpDestroy:
	case tenure.Over(now), r.Existing && s.owned.Record().Sandbox == nil:
		return errNoSandbox
	case r.Op == wire.OpKeep:
	case tenure.Paused(now):
		return wire.Errorf(wire.CodeInvalidRequest, "the session's sandbox is paused; give it a new lifetime first")
	case tenure != nil && tenure.Terms.Narrowed && t.profile != nil: // which may have been changed since
		return t.profile.cannotNarrow()
	}
	return nil
}

// allowedHosts is what the terms leave of the profile's network.
func (s *session) allowedHosts() (hosts []string, narrowed bool) {
	tenure := cmp.Or(s.tenure(), &wire.Tenure{})
	return tenure.Terms.Hosts, tenure.Terms.Narrowed
}

// watchTenure sets the timer for the end of the lifetime. A session that nobody owns is left to a sweep.
func (s *session) watchTenure() {
	s.unwatchTenure()
	if tenure := s.tenure(); tenure != nil {
		s.ending = time.AfterFunc(time.Until(tenure.Ends.Time()), func() {
			s.spawn(func(ctx context.Context) error {
				s.desk.Lock()
				defer s.desk.Unlock()
				if tenure := s.tenure(); !tenure.Lapsed(time.Now()) { // it was renewed, or the clock was set back
					s.watchTenure()
				}
				return s.lapse(ctx)
			})
		})
	}
}

func (s *session) unwatchTenure() {
	if s.ending != nil {
		s.ending.Stop()
	}
}

// lapse cancels the jobs of a sandbox whose lifetime has ended, and then stops or destroys it.
func (s *session) lapse(ctx context.Context) error {
	for ctx.Err() == nil && s.tenure().Lapsed(time.Now()) {
		running := false
		for t := range s.serving {
			if t.heading.Op != wire.OpKeep && t.heading.Op != wire.OpDestroy {
				running = true
				s.cancelServed(t)
			}
		}
		if !running {
			return s.rest(ctx)
		}
		s.away(func() { pause(ctx) })
	}
	return context.Cause(ctx)
}
