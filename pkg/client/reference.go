package client

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strings"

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

	scope wire.Digest // derived, and not part of the handle
}

// A prefix starts every handle, which also keeps one from looking like a flag. The second is for a handle that has its work.
const (
	handlePrefix, workHandlePrefix = "t1", "t2"
	handleHash                     = 8
)

// A handle ends with its request's id, and a cut id is an id too. So the size of the names is stored in the top bits of the
// issue time, which that does not need until the year 2112. The last release writes zero there, and still reads our handles.
const sizeShift = 52

var handleModes = []wire.ScopeMode{wire.PerSession, wire.PerCall, wire.PerRuntime}

func newReference(mode wire.ScopeMode, r *wire.ExecutionRequest, e *wire.Envelope, message []byte) reference {
	hash := e.Hash()
	return reference{
		mode: mode, profile: r.Profile, user: r.User, session: r.Session, id: e.ID, issued: e.Issued,
		hash: hash[:], forgery: queue.SlotOf(wire.MessageDigest(message)), scope: e.Scope,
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

// handle is empty for a request that was never signed.
func (r reference) handle() string {
	if r.hash == nil {
		return ""
	}
	prefix, b := handlePrefix, []byte(nil)
	if r.work != nil {
		prefix, b = workHandlePrefix, append(b, r.work[:handleHash]...)
	}
	names, stamp := strings.Join([]string{r.profile, r.user, r.session, r.id}, "\x00"), uint64(r.issued)
	if !r.unsized {
		stamp |= uint64(len(names)) << sizeShift
	}
	b = append(b, byte(slices.Index(handleModes, r.mode)))
	b = binary.BigEndian.AppendUint64(b, stamp)
	b = append(append(b, r.hash[:handleHash]...), r.forgery[:]...)
	return prefix + base64.RawURLEncoding.EncodeToString(append(b, names...))
}

func parseHandle(handle string, key *wire.KeyRecord) (reference, error) {
	const fixed = 1 + 8 + handleHash + len(queue.Slot{})
	text, hasWork := strings.CutPrefix(strings.TrimSpace(handle), workHandlePrefix)
	versioned := hasWork
	if !hasWork {
		text, versioned = strings.CutPrefix(text, handlePrefix)
	}
	b, err := base64.RawURLEncoding.Strict().DecodeString(text) // which notices most cuts, also of a handle without a size
	var work []byte
	if hasWork && len(b) > handleHash {
		work, b = b[:handleHash], b[handleHash:]
	}
	names := strings.Split(string(b[min(len(b), fixed):]), "\x00")
	malformed := wire.Errorf(wire.CodeInvalidRequest, "%.40q is not a task, or is cut short; pass the whole \"task\" value of a result", handle)
	if !versioned || err != nil || len(names) != 4 || int(b[0]) >= len(handleModes) || wire.ValidateID(names[3]) != nil {
		return reference{}, malformed
	}
	stamp := binary.BigEndian.Uint64(b[1:])
	size := int(stamp >> sizeShift)
	if size != 0 && size != len(b)-fixed {
		return reference{}, malformed
	}
	r := reference{
		mode: handleModes[b[0]], issued: wire.Instant(stamp & (1<<sizeShift - 1)), unsized: size == 0,
		hash: b[9 : 9+handleHash], forgery: queue.Slot(b[9+handleHash : fixed]), work: work,
		profile: names[0], user: names[1], session: names[2], id: names[3],
	}
	r.scope = wire.Heading{Profile: r.profile, User: r.user, Session: r.session}.Address(key, r.id).Scope(r.mode)
	return r, nil
}

// verify checks that a worker of this fleet signed a result, for this request or the one that it is a retry of.
func (c *Client) verify(r reference, sealed []byte) (*wire.Result, error) {
	result, err := c.creds.Trust.OpenResult(sealed)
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
	return r.names(request) || r.names(work) || r.work != nil && bytes.HasPrefix(work[:], r.work)
}

// sentAs reports whether the request with this hash and origin is the very one that r stands for, as far as can be told.
func (r reference) sentAs(request wire.Digest, origin *wire.Origin) bool {
	if origin == nil {
		return r.names(request)
	}
	return queue.SlotOf(origin.Message) == r.forgery
}

// conflict is r's result, if other work has taken its id.
func (r reference) conflict(worker string, request wire.Digest, origin *wire.Origin) *wire.Result {
	why := queue.IDConflict(r.id)
	why.Message += "; its task is " + r.other(request, origin).handle()
	return &wire.Result{Status: wire.StatusRefused, Worker: worker, Error: why}
}
