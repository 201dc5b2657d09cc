package op

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/internal/worker/schedule"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A keep sets the sandbox's lifetime, or pauses it. With terms it is a create, which makes the sandbox first.
type keep struct {
	job.Defaults
	job *job.Job
}

func newKeep(j *job.Job) job.Operation { return keep{job: j} }

func varyKeep(r *wire.ExecutionRequest, t *traits) {
	if r.Terms != nil {
		t.Sandbox = schedule.FirstSandbox
	} else {
		t.Uncounted, t.StopsWork, t.PassesStart = true, true, !r.Pause
	}
}

// Answer only ever refuses, which it must do before the sandbox is made.
func (k keep) Answer(context.Context) (*wire.Result, error) {
	r, p := k.job.Request.Body, k.job.Request.Profile
	if limit := p.Config.DestroyAfter; limit > 0 && r.Lifetime.Duration() > limit {
		return nil, wire.Errorf(wire.CodeInvalidRequest, "the profile %q allows a lifetime of at most %v (destroy_after)", p.Config.Name, limit)
	}
	if r.Terms == nil || !r.Terms.Narrowed {
		return nil, nil
	}
	if refusal := cmp.Or(p.CheckNarrowing(), wire.AsError(egress.CheckHosts(r.Terms.Hosts), wire.CodeInvalidRequest)); refusal != nil {
		return nil, refusal
	}
	return nil, nil
}

func (k keep) Prepare(context.Context) error {
	record, terms := k.job.Session.Log.Record(), k.job.Request.Body.Terms
	tenure := sandbox.TenureOf(record)
	switch {
	case record.Sandbox == nil:
		return sandbox.ErrNoSandbox
	case terms != nil && (tenure == nil || !sameTerms(*terms, tenure.Terms)):
		return wire.Errorf(wire.CodeInvalidRequest, "the session has a sandbox already, and terms are fixed when one is made")
	}
	return nil
}

func sameTerms(a, b wire.Terms) bool {
	return a.PauseAtEnd == b.PauseAtEnd && a.Narrowed == b.Narrowed && maps.Equal(a.Labels, b.Labels) && slices.Equal(a.Hosts, b.Hosts)
}

// Recover does it again, since each step can be repeated.
func (keep) Recover(context.Context) (job.Outcome, error) { return job.Outcome{Next: job.Prepare}, nil }

func (k keep) Run(ctx context.Context) (job.Outcome, error) {
	k.job.ReleaseSandbox()
	err := k.job.Session.Sandbox.SetLifetime(ctx, k.job.Request.Body)
	if errors.Is(err, sandbox.ErrNoSandbox) {
		return job.Done(admission.Refused(sandbox.ErrNoSandbox)), nil
	}
	return job.Done(completed()), err
}
