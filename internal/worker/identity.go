package worker

import (
	"cmp"
	"context"

	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// impersonates reports whether the back end itself must act as each request's user.
func (p *profile) impersonates() bool {
	switch p.config.Identity.Mode {
	case config.IdentityAgent:
		return false
	case config.IdentityUser:
	}
	return true
}

// identity returns whom the back end acts as for a request: nil for the worker itself.
func (p *profile) identity(r *wire.ExecutionRequest) *providers.Identity {
	if p == nil || r == nil || !p.impersonates() {
		return nil
	}
	return &providers.Identity{User: r.User, Groups: r.Groups}
}

// checkIdentity fails closed: such a profile never falls back on the worker's own rights.
func (p *profile) checkIdentity(r *wire.ExecutionRequest) error {
	if p.impersonates() && r.User == "" {
		return wire.Errorf(wire.CodePermissionDenied,
			"the profile %q acts as the request's user (identity.mode: user), and the request names none; trying again will not help without one", p.config.Name)
	}
	return nil
}

// authorize lets the back end decide whether the request's user may go ahead.
func (s *session) authorize(ctx context.Context, p *profile, j *job) *wire.Error {
	if p == nil || !p.impersonates() || j.key.Role == wire.RoleOperator || j.heading.Op == wire.OpLogs { // those are no more than a result
		return nil
	}
	impersonator, can := p.provider.(providers.Impersonator)
	if !can {
		return nil // it runs no job, so there is only a destroy of what another configuration made
	}
	err := p.checkIdentity(j.request)
	if err == nil {
		err = impersonator.Authorize(ctx, s.refFor(p, j), j.heading.Op)
	}
	return wire.AsError(err, wire.CodeProviderUnavailable)
}

// refFor names the session's sandbox, for one job.
func (s *session) refFor(p *profile, j *job) providers.Ref {
	ref := s.ref()
	ref.As = p.identity(j.request)
	return ref
}

func (s *session) ref() providers.Ref {
	ref := providers.Ref{Scope: s.owned.Place.Scope, Generation: s.owned.Generation + s.generationBoost}
	if sandbox := s.owned.Record().Sandbox; sandbox != nil {
		ref.Handle, ref.Scope = providers.Handle(sandbox.Handle), *cmp.Or(sandbox.Alias, &ref.Scope)
	}
	return ref
}
