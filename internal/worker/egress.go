package worker

import (
	"context"
	"net/netip"
	"slices"

	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// egressFor returns the session's way out, or nil if its provider has none or its profile has stopped serving its tenant.
func (s *session) egressFor(ctx context.Context, p *profile, progress func(string)) (*providers.Egress, error) {
	if s.egress != nil || p == nil || !p.public.Capabilities.Brokered || !s.servesTenant(p, s.owned.Place.Tenant) {
		return s.egress, nil
	}
	o, err := s.outletOf(ctx, p, progress)
	if err != nil {
		return nil, err
	}
	policy := &p.config.Policy
	s.brokered = s.scopeOf(o.broker, p)
	s.egress = &providers.Egress{Serve: s.brokered.Serve, Open: policy.NetworkEgress != config.EgressDeny, Registries: o.found}
	if s.egress.Open {
		s.egress.Loopback = slices.ContainsFunc(policy.NetworkAllowPrivate, func(private netip.Prefix) bool {
			return private.Overlaps(netip.MustParsePrefix("127.0.0.0/8")) || private.Contains(netip.IPv6Loopback())
		})
		if s.egress.Roots = s.brokered.Roots(); s.egress.Roots != nil {
			s.egress.PublicRoots = o.publicRoots()
		}
	}
	return s.egress, nil
}

// scopeOf returns the session's share of a broker, which audits its denials.
func (s *session) scopeOf(broker *egress.Broker, p *profile) *egress.Scope {
	place := s.owned.Place
	scope := broker.Scope(place.Scope, s.log.With().Str("tenant", place.Tenant).Str("agent", place.Agent).Str("profile", p.config.Name).Logger())
	scope.Narrowed = s.allowedHosts
	scope.LacksAuthority = func() bool { return s.owned.Record().Sandbox.LacksAuthority() }
	scope.OnDenial = func(why string) { s.auditEgress(p.config.Name, why) }
	return scope
}

// watchEgress makes credentials usable, and collects the broker's notices, until the job's egressNotices.
func (j *job) watchEgress() {
	if scope := j.session.brokered; scope != nil && j.endEgress == nil && j.heading.Op.RunsCode() {
		j.endEgress = scope.BeginJob()
	}
}

func (j *job) egressNotices() []wire.Notice {
	end := j.endEgress
	if j.endEgress = nil; end == nil {
		return nil
	}
	return end()
}
