package client

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/queue"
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

	scope wire.Digest // derived, and not part of the handle
}

// handleVersion starts every handle, which also keeps one from looking like a flag.
const (
	handleVersion = "t1"
	handleHash    = 8
)

var handleModes = []wire.ScopeMode{wire.PerSession, wire.PerCall, wire.PerRuntime}

func newReference(mode wire.ScopeMode, r *wire.ExecutionRequest, e *wire.Envelope, message []byte) reference {
	hash := e.Hash()
	return reference{
		mode: mode, profile: r.Profile, user: r.User, session: r.Session, id: e.ID, issued: e.Issued,
		hash: hash[:], forgery: queue.SlotOf(wire.MessageDigest(message)), scope: e.Scope,
	}
}

// handle is empty for a request that was never signed.
func (r reference) handle() string {
	if r.hash == nil {
		return ""
	}
	b := []byte{byte(slices.Index(handleModes, r.mode))}
	b = binary.BigEndian.AppendUint64(b, uint64(r.issued))
	b = append(append(b, r.hash[:handleHash]...), r.forgery[:]...)
	b = append(b, strings.Join([]string{r.profile, r.user, r.session, r.id}, "\x00")...)
	return handleVersion + base64.RawURLEncoding.EncodeToString(b)
}

func parseHandle(handle string, key *wire.KeyRecord) (reference, error) {
	const fixed = 1 + 8 + handleHash + len(queue.Slot{})
	text, versioned := strings.CutPrefix(strings.TrimSpace(handle), handleVersion)
	b, err := base64.RawURLEncoding.DecodeString(text)
	names := strings.Split(string(b[min(len(b), fixed):]), "\x00")
	if !versioned || err != nil || len(names) != 4 || int(b[0]) >= len(handleModes) || wire.ValidateID(names[3]) != nil {
		return reference{}, wire.Errorf(wire.CodeInvalidRequest, "%.40q is not a task; pass the whole \"task\" value of a result", handle)
	}
	r := reference{
		mode: handleModes[b[0]], issued: wire.Instant(binary.BigEndian.Uint64(b[1:])),
		hash: b[9 : 9+handleHash], forgery: queue.Slot(b[9+handleHash : fixed]),
		profile: names[0], user: names[1], session: names[2], id: names[3],
	}
	r.scope = wire.Heading{Profile: r.profile, User: r.user, Session: r.session}.Address(key, r.id).Scope(r.mode)
	return r, nil
}

// verify checks that a worker of this fleet signed a result, for this very request.
func (c *Client) verify(r reference, sealed []byte) (*wire.Result, error) {
	result, err := c.creds.Trust.OpenResult(sealed)
	switch {
	case err != nil:
		return nil, err
	case result.Scope != r.scope:
	case result.ID == "" && queue.SlotOf(result.Request) == r.forgery:
		return result, nil
	case result.ID == r.id && r.names(result.Request):
		return result, nil
	case result.ID == r.id:
		return r.conflict(result.Worker), nil
	}
	return nil, wire.Errorf(wire.CodeUnauthenticated, "the stored result was signed for another request")
}

// names reports whether a request's hash is this one's, and not that of another under the same id.
func (r reference) names(request wire.Digest) bool { return bytes.HasPrefix(request[:], r.hash) }

func (r reference) conflict(worker string) *wire.Result {
	return &wire.Result{Status: wire.StatusRefused, Worker: worker, Error: queue.IDConflict(r.id)}
}
