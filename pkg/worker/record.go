package worker

import (
	"cmp"
	"time"

	"github.com/sandyard-project/sandyard/internal/audit"
	"github.com/sandyard-project/sandyard/internal/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// audit queues the durable record of a request's result, and calls stored once that is in the stream.
func (m *member) audit(t *ticket, result *wire.Result, kept queue.State, stored func()) {
	r := audit.Record{
		Time: cmp.Or(kept.Stored, time.Now()), Result: kept.Sequence(),
		Tenant: t.place.Tenant, Agent: t.place.Agent, Scope: t.place.Scope.String(), Request: t.hash.String(), Worker: result.Worker,
	}
	r.SetOutcome(result)
	if t.key != nil { // nothing else of an entry is believed
		r.ID, r.Key, r.ByOperator = t.id, t.key.Key.String(), t.key.Role == wire.RoleOperator
		r.SetHeading(t.heading)
	}
	if m.options.Config.parsed.Audit.Record == "command" && t.request != nil && result.Status != wire.StatusRefused {
		r.SetWhatRan(t.request)
	}
	m.queue.Audit(t.place, r.Line(), stored)
}

// auditAgain records a result that an earlier owner stored, and may have died before recording.
func (s *session) auditAgain(t *ticket, state queue.State) {
	if result, err := s.identity.Trust.OpenResult(state.Result); err == nil && result.Request == t.hash {
		s.audit(t, result, state, t.hold())
	}
}

// auditEgress records a denial by the broker, which may belong to no job.
func (s *session) auditEgress(profile, why string) {
	place := s.owned.Place
	r := audit.Record{Time: time.Now(), Tenant: place.Tenant, Agent: place.Agent, Scope: place.Scope.String(), Worker: s.node, Profile: profile, Op: audit.OpEgress}
	r.SetOutcome(refused(wire.Errorf(wire.CodePermissionDenied, "%s", why)))
	s.queue.Audit(place, r.Line(), nil)
}
