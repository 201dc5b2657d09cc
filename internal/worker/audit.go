package worker

import (
	"cmp"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// Past a tenant's allowance on one worker, commands are cut short and the broker's denials are only logged.
	auditBurstBytes, auditBytesPerSecond = 64 << 20, 512
	shortCommandBytes                    = 256
	// Each session has an allowance of denials too, so that one loop hides no other's.
	denialBurst, denialEvery = 100, 10 * time.Second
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
	if t.request != nil && r.Extension == "" {
		r.Extension = t.request.Extension
	}
	if m.options.Config.parsed.Audit.Record == "command" && t.request != nil && result.Status != wire.StatusRefused {
		if r.SetWhatRan(t.request); len(r.Command) > shortCommandBytes && !m.mayAudit(t.place, len(r.Command)) {
			r.Command, r.CommandCut = r.Command[:shortCommandBytes], true
		}
	}
	m.queue.Audit(t.place, r.Line(), stored)
}

func (m *member) mayAudit(place queue.Place, bytes int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.tenants[place.Tenant]
	return t != nil && t.auditBytes.AllowN(time.Now(), bytes)
}

// auditAgain records a result that an earlier owner stored, and may have died before recording.
func (s *session) auditAgain(t *ticket, state queue.State) {
	if result, err := s.creds.Trust.OpenResult(state.Result); err == nil && result.Request == t.hash {
		s.audit(t, result, state, t.hold())
	}
}

// auditEgress records a denial by the broker, which may belong to no job.
func (s *session) auditEgress(profile, why string) {
	place := s.owned.Place
	r := audit.Record{Time: time.Now(), Tenant: place.Tenant, Agent: place.Agent, Scope: place.Scope.String(), Worker: s.node, Profile: profile, Op: audit.OpEgress}
	r.SetOutcome(refused(wire.Errorf(wire.CodePermissionDenied, "%s", why)))
	if line := r.Line(); s.denials.Allow() && s.mayAudit(place, len(line)) {
		s.queue.Audit(place, line, nil)
	}
}
