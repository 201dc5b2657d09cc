package client

import (
	"bytes"
	"slices"

	"github.com/sandyard-project/sandyard/internal/fleet/handle"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A reference holds all that is needed to fetch, verify and cancel a request.
// As text it is a task's handle.
type reference struct {
	mode                       wire.ScopeMode
	profile, user, session, id string
	issued                     wire.Instant
	// hash is the start of the request's, and forgery the slot in which it is
	// answered if it fails verification.
	hash    []byte
	forgery queue.Slot
	// work is the start of its WorkHash. It is nil if that is its hash, or if its id was generated, so that it is no retry.
	work []byte
	// unsized says that it was read from a handle without a size, and is written so again.
	unsized bool

	scope wire.Digest    // derived, and not part of the handle
	key   wire.PublicKey // that signed it, if it was made here
	// unique says that this program made up its id, so that it is no retry. A handle does not say.
	unique bool
	// setsCredential says that its work depends on the agent's key. formerWork is what that was under earlier keys, or for other workers. A handle has neither.
	setsCredential bool
	formerWork     []wire.Digest
}

func newReference(mode wire.ScopeMode, r *wire.ExecutionRequest, e *wire.Envelope, message []byte) reference {
	hash := e.Hash()
	return reference{
		mode: mode, profile: r.Profile, user: r.User, session: r.Session, id: e.ID, issued: e.Issued,
		hash: hash[:], forgery: queue.SlotOf(wire.MessageDigest(message)), scope: e.Scope, key: e.Key,
	}
}

func (r *reference) setWork(work wire.Digest) {
	if work != (wire.Digest{}) && !r.names(work) {
		r.work = work[:]
	}
}

// other returns the reference of another request under r's id, as its sender has it. With no origin, only its hash differs from r's.
func (r reference) other(request wire.Digest, origin *wire.Origin) reference {
	r.hash, r.work = request[:], nil
	if origin != nil {
		r.issued, r.forgery = origin.Issued, queue.SlotOf(origin.Message)
		if !looksGenerated(r.id) {
			r.setWork(origin.Work)
		}
	}
	return r
}

// listed returns the reference of a request that r's result describes.
func (r reference) listed(info wire.JobInfo) reference {
	r.session, r.id = info.Session, info.ID
	return r.other(info.Request, &wire.Origin{Work: info.Work, Message: info.Message, Issued: info.Issued})
}

// handle is empty for a request that was never signed.
func (r reference) handle() string {
	if r.hash == nil {
		return ""
	}
	return handle.Handle{
		Mode: r.mode, Profile: r.profile, User: r.user, Session: r.session, ID: r.id, Issued: r.issued, Hash: r.hash, Forgery: r.forgery, Work: r.work, Unsized: r.unsized,
	}.String()
}

func parseHandle(text string, key *wire.KeyRecord) (reference, error) {
	h, err := handle.Parse(text)
	if err != nil {
		return reference{}, err
	}
	return reference{
		mode: h.Mode, profile: h.Profile, user: h.User, session: h.Session, id: h.ID, issued: h.Issued, hash: h.Hash, forgery: h.Forgery, work: h.Work, unsized: h.Unsized,
		scope: h.Scope(key.Tenant, key.Name),
	}, nil
}

// verify checks that a worker of this fleet signed a result, for this request or the one that it is a retry of.
func (c *Client) verify(r reference, state queue.State) (*wire.Result, error) {
	existed := state.Existed(c.creds().Trust)
	if r.unique { // whatever time a server gives it, no result is older than its request
		existed = max(existed, r.issued-wire.Instant(wire.MaxClockSkew.Microseconds()))
	}
	result, err := c.creds().Trust.OpenResultAt(state.Result, existed)
	switch {
	case err != nil:
		return nil, err
	case result.Scope != r.scope:
	case result.ID == "" && queue.SlotOf(result.Request) == r.forgery:
		return result, nil
	case result.ID == r.id && r.asksFor(result.Request, result.Origin):
		return result, nil
	case result.ID == r.id:
		return r.conflict(result.Worker, result.Request, result.Origin), nil
	}
	return nil, wire.Errorf(wire.CodeUnauthenticated, "the stored result was signed for another request")
}

// names reports whether a request's hash is this one's, and not that of another under the same id.
func (r reference) names(request wire.Digest) bool { return bytes.HasPrefix(request[:], r.hash) }

// asksFor reports whether the request with this hash and origin is r's, or one that r is a retry of.
func (r reference) asksFor(request wire.Digest, origin *wire.Origin) bool {
	work := request // as it is for a request with no time limits
	if origin != nil {
		work = origin.Work
	}
	return r.names(request) || r.names(work) || r.work != nil && bytes.HasPrefix(work[:], r.work) || slices.Contains(r.formerWork, work)
}

// sentAs reports whether the request with this hash and origin is the very one that r stands for, as far as can be told.
// A copy that the agent's next key signed is another message, with the same hash and issue time.
func (r reference) sentAs(request wire.Digest, origin *wire.Origin) bool {
	if origin == nil {
		return r.names(request)
	}
	return queue.SlotOf(origin.Message) == r.forgery || r.names(request) && origin.Issued == r.issued
}

// conflict is r's result, if other work has taken its id.
func (r reference) conflict(worker string, request wire.Digest, origin *wire.Origin) *wire.Result {
	why := queue.IDConflict(r.id)
	if r.setsCredential {
		why.Message += ". If the agent's key was rotated since, the values cannot be compared; to be sure of this one, set it under a new id"
	}
	why.Message += "; its task is " + r.other(request, origin).handle()
	return &wire.Result{Status: wire.StatusRefused, Worker: worker, Error: why}
}
