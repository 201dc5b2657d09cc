package worker

import (
	"context"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The life of a request:
//
//	scan → verify signature and scope → check protocol → resolve own policy → guard → can the provider enforce it?
//	→ acquire sandbox → claim → run under the effective timeout, with the backstop → sign result → store
//
// admit is the first line, and attempt the second. In both, a Go error means
// that the worker must let go of the session; what the agent should hear is a result.

// admit decides whether an entry may run. It calls no provider.
func (m *member) admit(ctx context.Context, e *queue.Entry) (*ticket, error) {
	t, err := m.verify(ctx, e)
	if err == nil && t.refusal == nil {
		t.refusal = wire.AsError(contain(m.log, func() error { return m.permit(t) }), wire.CodeInternal)
	}
	return t, err
}

// permit takes an authentic request the rest of the way through admission.
func (m *member) permit(t *ticket) (err error) {
	if t.request, err = t.envelope.Request(m.advert.Protocol); err != nil {
		return err
	}
	if err := t.startBy.checkBounds(time.Now()); err != nil {
		return err
	}
	if !t.request.Op.NeedsProfile() {
		return nil // a session can be cancelled and destroyed whatever became of its profile
	}

	if t.profile = m.profiles[t.request.Profile]; t.profile == nil {
		return wire.Errorf(wire.CodeNotFound, "the session's worker does not serve the profile %.80q", t.request.Profile)
	}
	if !m.servesTenant(t.profile, t.place.Tenant) {
		return wire.NotInAudience(t.request.Profile, t.place.Tenant)
	}
	if scope := t.profile.public.Scope; t.mode != scope {
		return wire.Errorf(wire.CodeInvalidRequest, "the request's scope is %s, but that of the profile %q is %s", t.mode, t.request.Profile, scope)
	}
	verdict := guard.Check(t.request, &t.profile.public, t.profile.rules)
	if !verdict.Allowed {
		return verdict.Refusal
	}
	if refusal := t.profile.unenforceableFor(t.request); refusal != nil {
		return refusal
	}
	t.timeout = verdict.Timeout
	return t.profile.checkIdentity(t.request)
}

// attempt takes a job from what its slot holds to the next thing that is stored
// there. It is called again for as long as that is the job's own claim.
func (s *session) attempt(ctx context.Context, j *job, state queue.State) (queue.State, error) {
	if state.Claim != nil {
		result, err := s.collect(ctx, j, state.Claim)
		if result != nil || err != nil {
			return s.conclude(ctx, j, state, result, err)
		}
		// The sandbox was lost, and the job is safe to run again.
	}

	if refusal, err := s.acquire(ctx, j); refusal != nil || err != nil {
		return s.conclude(ctx, j, state, unstarted(refusal, state), err)
	}

	claim := s.newClaim(j.ticket, state)
	claim.Boot, claim.Timeout = s.sandbox.Info().Boot, wire.MillisOf(j.timeout)
	j.openChannel(claim) // before the claim, which is what tells readers to come
	state, won, err := s.queue.Swap(ctx, j.place, j.slot, state, queue.State{Claim: claim})
	if !won {
		return state, err
	}

	if j.begin(j.timeout); j.request.Lasting() {
		s.audit(j.ticket, &wire.Result{Status: wire.StatusPending, Worker: s.node}, queue.State{}, nil) // its end may be hours away
	}
	state, result, err := s.start(ctx, j, state)
	if result == nil && err == nil {
		return state, nil // the connection broke; the next attempt collects the job
	}
	return s.conclude(ctx, j, state, result, err)
}

// conclude signs and stores a job's result, unless err says that there is none.
func (s *session) conclude(ctx context.Context, j *job, state queue.State, result *wire.Result, err error) (queue.State, error) {
	if err != nil {
		return state, err
	}
	if result.Stderr = j.stderr.Output(); j.heading.Op != wire.OpForward { // its connections are not for storing
		result.Stdout = j.stdout.Output()
	}
	if result.Notices = append(result.Notices, j.egressNotices()...); !j.aside {
		result.Notices = slices.Concat(s.notices, result.Notices)
	}
	if err := s.storeOutputs(ctx, j.ticket, result); err != nil {
		return state, err
	}
	if state.Claim != nil && state.Claim.Attempt > 1 && j.channel != nil {
		result.Rerun = state.Claim.Attempt - 1
		result.Notices = append(result.Notices, wire.Notice{
			Code:    wire.NoticeRanAgain,
			Message: "the sandbox was lost during the job, which is retry-safe and ran again from its start; the result has the last run's output",
		})
	}
	state, won, err := s.store(ctx, j.ticket, state, result)
	if won && !j.aside {
		s.notices = nil
	}
	return state, err
}
