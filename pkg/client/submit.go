package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// submitPatience outlasts an election among the NATS servers.
const submitPatience = 15 * time.Second

// Do submits a request and waits for its result.
//
// The Result is never nil, and the error is Result.Err: nil if the job ran,
// with whatever exit code, or timed out, or was cancelled, or is pending. So a
// success is an ExitCode of zero. If ctx ends first, the error is that of ctx
// and the job goes on.
//
// If ctx has an OpenTelemetry span, the worker's spans and the job continue its trace.
func (c *Client) Do(ctx context.Context, action Action, o Options) (*Result, error) {
	ctx, span := startSpan(ctx, action)
	defer span.End()
	t, err := c.prepare(ctx, action, o)
	if err != nil {
		return t.refusal(err)
	}
	if o.Detach {
		if resent, err := t.submit(ctx); err != nil {
			return t.unsubmitted(resent, err)
		}
		return t.detached(ctx), nil
	}
	return t.submitAndWait(ctx)
}

func (t *Task) submitAndWait(ctx context.Context) (*Result, error) {
	watch, err := t.watch()
	if err != nil {
		return t.refusal(err)
	}
	defer watch.Close()
	resent, err := t.submit(ctx)
	if err != nil {
		return t.unsubmitted(resent, err)
	}
	if t.background {
		return t.awaitStart(ctx, watch, resent || t.mayBeRetry)
	}
	// A duplicate makes no event, if the first request has its result already.
	return t.wait(ctx, watch, resent || t.mayBeRetry)
}

// Start submits a request, and returns once it is accepted. Requests of one
// session run in the order in which Start returned. Streamed input and live
// output flow only during the Task's Wait.
//
// The Result is pending, or with an error and no Task says what went wrong.
func (c *Client) Start(ctx context.Context, action Action, o Options) (*Task, *Result, error) {
	ctx, span := startSpan(ctx, action)
	defer span.End()
	t, err := c.prepare(ctx, action, o)
	if err != nil {
		result, err := t.refusal(err)
		return nil, result, err
	}
	if t.wantsOutput() && !t.mayBeRetry { // so a Wait will follow, which then need not ask what it has missed
		t.early, _ = t.watch()
	}
	resent, err := t.submit(ctx)
	if (resent || err != nil) && t.early != nil {
		t.early.Close()
		t.early = nil
	}
	if err != nil {
		result, err := t.unsubmitted(resent, err)
		return nil, result, err
	}
	if o.Detach || o.Background {
		return t, t.detached(ctx), nil
	}
	return t, t.pending(), nil
}

// prepare validates, guards and signs. It returns a Task even with an error, to describe that.
func (c *Client) prepare(ctx context.Context, action Action, o Options) (*Task, error) {
	r := action.request
	r.Session, r.User, r.Groups = cmp.Or(o.Session, DefaultSession), o.User, o.Groups
	r.Timeout, r.Policy, r.RetrySafe, r.Env, r.Cwd = wire.MillisOf(o.Timeout), o.Policy, o.RetrySafe, o.Env, o.Cwd
	r.Background, r.Context, r.Existing, o.Detach = o.Background, o.Context, o.Existing, o.Detach || o.Background
	r.Profile = cmp.Or(o.Profile, "default") // stands in until the fleet has named its own
	t := &Task{client: c, ref: reference{id: cmp.Or(o.ID, newID()), session: r.Session}, op: r.Op, stdout: o.Stdout, stderr: o.Stderr, progress: o.Progress}
	t.transferred, t.background = o.Transferred, r.Background || r.Op == wire.OpShell && o.Stdin == nil

	wait := cmp.Or(wire.ChosenWait(o.StartWithin), wire.DefaultWait(o.Ahead))
	if wait < 0 || wait > wire.MaxStartDeadline {
		return t, wire.Errorf(wire.CodeInvalidRequest, "the start deadline must be above zero and at most %v", wire.MaxStartDeadline)
	}
	if err := cmp.Or(c.closedError(), contextError(ctx), wire.ValidateID(t.ref.id)); err != nil {
		return t, err
	}
	if err := t.attachFiles(&r, action, o); err != nil {
		return t, err
	}
	if err := r.Validate(); err != nil {
		return t, err
	}
	mode, err := c.clear(ctx, &r, o.Profile)
	if err != nil {
		return t, err
	}
	ref, message, err := c.seal(cmp.Or(o.ID, idInSession(t.ref.id, mode, r.Session)), mode, &r, wait)
	if err != nil {
		return t, err
	}
	if o.ID != "" {
		t.mayBeRetry = true
		ref.setWork(r.WorkHash(ref.scope, ref.id))
	}
	t.ref, t.message = ref, message
	return t, nil
}

const generatedIDLength = 16

func newID() string { return strings.ToLower(rand.Text()[:generatedIDLength]) }

// looksGenerated reports whether an id has the form of newID's, or of idInSession's.
func looksGenerated(id string) bool {
	return (len(id) == generatedIDLength || len(id) == 2*generatedIDLength) && strings.Trim(id, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

// seal derives a request's scope and signs it.
func (c *Client) seal(id string, mode wire.ScopeMode, r *wire.ExecutionRequest, wait time.Duration) (reference, []byte, error) {
	scope := r.Heading().Address(c.creds.Record, id).Scope(mode)
	envelope := wire.NewEnvelope(id, scope, r, time.Now(), wait)
	message := envelope.Seal(c.creds.Signer.Key)
	if len(message) > wire.MaxMessageBytes {
		return reference{}, nil, wire.Errorf(wire.CodeTooLarge, "the whole request has %d bytes; the limit is %d", len(message), wire.MaxMessageBytes)
	}
	return newReference(mode, r, envelope, message), message, nil
}

// submit sends the same bytes until they are accepted, and reports whether that took more than once.
func (t *Task) submit(ctx context.Context) (resent bool, err error) {
	tries, hints := 0, queue.Hints{Followed: t.wantsOutput(), Trace: traceparent(ctx)}
	err = t.client.persist(ctx, submitPatience, func() error {
		tries++
		return t.client.queue.Submit(ctx, t.ref.scope, t.message, hints)
	})
	t.message = nil
	return tries > 1, err
}

// unsubmitted describes a request whose submit failed. A server's first answer is a plain refusal.
func (t *Task) unsubmitted(resent bool, err error) (*Result, error) {
	if code := wire.CodeOf(err); !resent && code != "" && code != wire.CodeFleetUnavailable {
		return t.refusal(err)
	}
	return t.failure(err)
}

// startPatience is how long Do waits to see a background job start, or be refused.
const startPatience = 2 * time.Second

func (t *Task) awaitStart(ctx context.Context, watch *queue.Watch, fetchNow bool) (*Result, error) {
	briefly, stop := context.WithTimeout(ctx, startPatience)
	defer stop()
	if stored, _ := t.await(briefly, watch, fetchNow, stop); stored != nil {
		return t.wait(ctx, watch, true)
	}
	return t.pending(), nil
}
