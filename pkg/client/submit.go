package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// backgroundStartTimeout is how long Do waits to see a background job start, or be refused.
const backgroundStartTimeout = 2 * time.Second

// Do submits a request and waits for its result.
//
// The Result is never nil, and the error is Result.Err: nil if the job ran,
// with whatever exit code, or timed out, or was cancelled, or is pending. So a
// success is an ExitCode of zero. If ctx ends first, the error is that of ctx
// and the job goes on. If the fleet stays out of reach, the Result is pending
// with an error: the job may still complete, so ask again through its Task.
//
// If ctx has an OpenTelemetry span, the worker's spans and the job continue its trace.
func (c *Client) Do(ctx context.Context, action Action, o Options) (*Result, error) {
	ctx, span := startSpan(ctx, action)
	defer span.End()
	r, s, err := c.prepare(ctx, action, o)
	if err != nil {
		return r.pending().refused(err)
	}
	if !o.Detach {
		return submitAndWait(ctx, r, s)
	}
	unsure, err := r.submit(ctx, s.wantsOutput())
	if err != nil {
		return r.pending().unsubmitted(unsure, err)
	}
	return r.detached(ctx), nil
}

// submitAndWait waits for the result, or for a background job only until that has started.
func submitAndWait(ctx context.Context, r *request, s *streams) (*Result, error) {
	watch, err := r.watch()
	if err != nil {
		return r.pending().refused(err)
	}
	defer watch.Close()
	unsure, err := r.submit(ctx, s.wantsOutput())
	if err != nil {
		return r.pending().unsubmitted(unsure, err)
	}
	fetchNow := unsure || r.mayBeRetry // a duplicate makes no event, if the first request has its result already
	if !s.background {
		return receive(ctx, r, s, watch, fetchNow)
	}
	briefly, stop := context.WithTimeout(ctx, backgroundStartTimeout)
	defer stop()
	if stored, _ := r.await(briefly, watch, fetchNow, stop); stored != nil {
		return receive(ctx, r, s, watch, true)
	}
	return r.pending(), nil
}

// Start submits a request, and returns once it is accepted. Requests of one
// session run in the order in which Start returned. Streamed input and live
// output flow only during the Task's Wait.
//
// The Result is pending, or with an error and no Task says what went wrong.
func (c *Client) Start(ctx context.Context, action Action, o Options) (*Task, *Result, error) {
	ctx, span := startSpan(ctx, action)
	defer span.End()
	r, s, err := c.prepare(ctx, action, o)
	if err != nil {
		result, err := r.pending().refused(err)
		return nil, result, err
	}
	t := &Task{request: r, streams: s}
	if s.wantsOutput() && !r.mayBeRetry { // so a Wait is likely to follow, which then need not ask what it has missed
		t.early, _ = r.watch()
	}
	unsure, err := r.submit(ctx, s.wantsOutput())
	switch {
	case t.early == nil:
	case unsure || err != nil:
		t.early.Close()
		t.early = nil
	default:
		t.earlyExpiry = time.AfterFunc(earlyWatchTimeout, t.early.Close)
	}
	switch {
	case err != nil:
		result, err := r.pending().unsubmitted(unsure, err)
		return nil, result, err
	case o.Detach || o.Background:
		return t, r.detached(ctx), nil
	}
	return t, r.pending(), nil
}

// prepare validates, guards and signs. It returns a request even with an error, to describe that.
func (c *Client) prepare(ctx context.Context, action Action, o Options) (*request, *streams, error) {
	body := action.request
	body.Session, body.User, body.Groups = sessionOf(body.Op, o), o.User, o.Groups
	body.Timeout, body.Policy, body.RetrySafe, body.Env, body.Cwd = wire.MillisOf(o.Timeout), o.Policy, o.RetrySafe, o.Env, o.Cwd
	body.Background, body.Context, body.Existing, body.Anywhere = o.Background, o.Context, o.Existing, o.Anywhere
	body.Image, body.As, body.Mounts, body.Snapshot = o.Image, o.As, o.Mounts, cmp.Or(body.Snapshot, o.From)
	body.Profile = cmp.Or(o.Profile, "default") // stands in until the fleet has named its own
	r := &request{client: c, ref: reference{id: cmp.Or(o.ID, newID()), session: body.Session}, progress: &progress{show: o.Progress}, mayBeRetry: o.ID != ""}

	wait := cmp.Or(wire.ChosenWait(o.StartWithin), wire.DefaultWait(o.Ahead))
	if wait < 0 || wait > wire.MaxStartDeadline {
		return r, nil, wire.Errorf(wire.CodeInvalidRequest, "the start deadline must be above zero and at most %v", wire.MaxStartDeadline)
	}
	if o.From != "" && !body.Op.Takes("image") {
		return r, nil, wire.Errorf(wire.CodeInvalidRequest, "%s does not take a snapshot to start from", body.Op)
	}
	if err := cmp.Or(c.closedError(), contextError(ctx), wire.ValidateID(r.ref.id)); err != nil {
		return r, nil, err
	}
	settlePaths(&body)
	s, err := c.attachStreams(&body, action, o)
	if err != nil {
		return r, nil, err
	}
	if action.secret != nil {
		if err := c.sealCredential(ctx, &body, *action.secret, o.Profile, r.ref.id); err != nil {
			return r, nil, err
		}
		o.Profile = body.Profile // which it is now bound to
	}
	if err := body.Validate(); err != nil {
		return r, nil, err
	}
	mode, err := c.precheck(ctx, &body, o)
	if err != nil {
		return r, nil, err
	}
	ref, message, err := c.seal(cmp.Or(o.ID, idInSession(r.ref.id, mode, body.Session)), mode, &body, wait)
	if err != nil {
		return r, nil, err
	}
	ref.unique = !r.mayBeRetry
	if r.mayBeRetry {
		ref.setWork(body.WorkHash(ref.scope, ref.id))
	}
	if r.mayBeRetry && action.secret != nil {
		ref.setsCredential, ref.formerWork = true, c.formerWork(body, ref, *action.secret)
	}
	if r.mayBeRetry && body.Op == wire.OpGet && len(o.Exclude) > 0 {
		ref.formerWork = sameWork(body, ref, o.Exclude)
	}
	r.ref, r.message, s.files.compares = ref, message, body.Compares()
	return r, s, nil
}

// sessionOf returns the session that a request goes to. One that uses no sandbox gets a session of
// its own unless it names one, so that it waits for no job and no node. A retry gets the same.
func sessionOf(op wire.Op, o Options) string {
	if o.Session != "" || op != wire.OpExport && op != wire.OpImport && op != wire.OpRemoveSnapshot {
		return cmp.Or(o.Session, DefaultSession)
	}
	return fmt.Sprintf("snapshots-%.8x", sha256.Sum256([]byte(cmp.Or(o.ID, newID()))))
}

// seal derives a request's scope and signs it.
func (c *Client) seal(id string, mode wire.ScopeMode, r *wire.ExecutionRequest, wait time.Duration) (reference, []byte, error) {
	scope := r.Heading().Address(c.creds().Record, id).Scope(mode)
	envelope := wire.NewEnvelope(id, scope, r, time.Now(), wait)
	message := envelope.Seal(c.creds().Signer.Key)
	if len(message) > wire.MaxMessageBytes {
		return reference{}, nil, wire.Errorf(wire.CodeTooLarge, "the whole request has %d bytes; the limit is %d", len(message), wire.MaxMessageBytes)
	}
	return newReference(mode, r, envelope, message), message, nil
}

// signAgain returns a message under the key that is in use now, since the one that signed it may be retired.
// Its id and hash stay the same, so it runs once even if an earlier copy was stored.
func (c *Client) signAgain(ref *reference, message []byte) []byte {
	now := c.creds()
	if ref.key == now.Record.Key {
		return message
	}
	envelope, err := wire.OpenEnvelope(message)
	if err != nil { // the worker refuses it for the same reason
		return message
	}
	message = envelope.Seal(now.Signer.Key)
	ref.key, ref.forgery = envelope.Key, queue.SlotOf(wire.MessageDigest(message))
	return message
}
