package op

import (
	"context"
	"errors"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A credential sets or removes one of the session's own. It needs no sandbox, since the broker reads the session's record.
type credential struct {
	job.Defaults
	job *job.Job
}

func newCredential(j *job.Job) job.Operation { return credential{job: j} }

func varyCredential(r *wire.ExecutionRequest, t *traits) {
	t.StopsWork, t.AwaitsDestroy = r.Remove, !r.Remove
}

// Prepare refuses a value that the broker could not use, while its sender is there to hear of it.
func (c credential) Prepare(context.Context) error {
	r, now := c.job.Request, time.Now()
	if r.Body.Remove {
		return nil
	}
	value, err := c.job.Session.Credentials.Open(r.Body.Credential, r.Body.Sealed)
	switch ends := r.Body.Sealed.Ends.Time(); {
	case errors.Is(err, wire.ErrOtherKey):
		return wire.Errorf(wire.CodeSessionUnavailable, "the session's worker cannot open the value, as it joined after that was sealed; send it again under a new id")
	case err != nil:
		return wire.Errorf(wire.CodeInvalidRequest, "the value does not open: %v", err)
	case ends.After(r.Envelope.Issued.Time().Add(r.Body.Lifetime.Duration())):
		return wire.Errorf(wire.CodeInvalidRequest, "the sealed value ends later than the request's lifetime_ms says")
	case !now.Before(ends):
		return wire.Errorf(wire.CodeExpired, "the credential's time had ended %v before the worker could set it; if it did not wait that long, set the clocks",
			now.Sub(ends).Round(time.Millisecond))
	case othersHeld(c.job.Session.Log.Record(), r.Body.Credential, now) >= wire.MaxCredentials:
		return queue.OverQuota("a session can hold %d credentials; trying again can help once one has ended or been removed", wire.MaxCredentials)
	}
	return wire.ValidateCredentialValue(value)
}

func othersHeld(record queue.Record, name string, now time.Time) (count int) {
	for _, held := range record.Credentials {
		if held.Name != name && !held.Ended(now) {
			count++
		}
	}
	return count
}

// Recover does it again. No later request has run, since all of them wait for this one.
func (credential) Recover(context.Context) (job.Outcome, error) {
	return job.Outcome{Next: job.Prepare}, nil
}

func (c credential) Run(ctx context.Context) (job.Outcome, error) {
	r := c.job.Request
	var next *queue.Credential
	if !r.Body.Remove {
		next = &queue.Credential{Name: r.Body.Credential, Hosts: r.Profile.CredentialHosts(r.Body.Credential), Value: *r.Body.Sealed}
	}
	return job.Done(completed()), c.job.Session.Sandbox.SetCredential(ctx, r.Body.Credential, next)
}
