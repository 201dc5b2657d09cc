// Package handle writes and reads the text that names a task.
package handle

import (
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Handle names one request. It does not say whose that is.
type Handle struct {
	Mode                       wire.ScopeMode
	Profile, User, Session, ID string
	Issued                     wire.Instant
	// Hash is the start of the request's, and Forgery the slot in which it is answered if it fails verification.
	Hash    []byte
	Forgery queue.Slot
	// Work is the start of its WorkHash. It is nil if that is its hash, or if its id was generated, so that it is no retry.
	Work []byte
	// Unsized says that it was read from a text without a size, and is written so again.
	Unsized bool
}

// HashBytes is how much of a hash the text holds.
const HashBytes = 8

// A prefix starts every handle, which also keeps one from looking like a flag. The second is for a handle that has its work.
const plainPrefix, workPrefix = "t1", "t2"

// A handle ends with its request's id, and a cut id is an id too. So the size of the names is stored in the top bits of the
// issue time, which that does not need until the year 2112. The last release writes zero there, and still reads our handles.
const sizeShift = 52

var modes = []wire.ScopeMode{wire.PerSession, wire.PerCall, wire.PerRuntime}

// Scope returns the request's, if it is this agent's.
func (h Handle) Scope(tenant, agent string) wire.Digest {
	return wire.Address{Tenant: tenant, Agent: agent, User: h.User, Profile: h.Profile, Session: h.Session, ID: h.ID}.Scope(h.Mode)
}

func (h Handle) String() string {
	prefix, b := plainPrefix, []byte(nil)
	if h.Work != nil {
		prefix, b = workPrefix, append(b, h.Work[:HashBytes]...)
	}
	names, stamp := strings.Join([]string{h.Profile, h.User, h.Session, h.ID}, "\x00"), uint64(h.Issued)
	if !h.Unsized {
		stamp |= uint64(len(names)) << sizeShift
	}
	b = append(b, byte(slices.Index(modes, h.Mode)))
	b = binary.BigEndian.AppendUint64(b, stamp)
	b = append(append(b, h.Hash[:HashBytes]...), h.Forgery[:]...)
	return prefix + base64.RawURLEncoding.EncodeToString(append(b, names...))
}

// Parse reads what String wrote. Its error is a *wire.Error.
func Parse(handle string) (Handle, error) {
	const fixed = 1 + 8 + HashBytes + len(queue.Slot{})
	text, hasWork := strings.CutPrefix(strings.TrimSpace(handle), workPrefix)
	versioned := hasWork
	if !hasWork {
		text, versioned = strings.CutPrefix(text, plainPrefix)
	}
	b, err := base64.RawURLEncoding.Strict().DecodeString(text) // which notices most cuts, also of a handle without a size
	var work []byte
	if hasWork && len(b) > HashBytes {
		work, b = b[:HashBytes], b[HashBytes:]
	}
	names := strings.Split(string(b[min(len(b), fixed):]), "\x00")
	malformed := wire.Errorf(wire.CodeInvalidRequest, "%.40q is not a task, or is cut short; pass the whole \"task\" value of a result", handle)
	if !versioned || err != nil || len(names) != 4 || int(b[0]) >= len(modes) || wire.ValidateID(names[3]) != nil {
		return Handle{}, malformed
	}
	stamp := binary.BigEndian.Uint64(b[1:])
	size := int(stamp >> sizeShift)
	if size != 0 && size != len(b)-fixed {
		return Handle{}, malformed
	}
	return Handle{
		Mode: modes[b[0]], Issued: wire.Instant(stamp & (1<<sizeShift - 1)), Unsized: size == 0,
		Hash: b[9 : 9+HashBytes], Forgery: queue.Slot(b[9+HashBytes : fixed]), Work: work,
		Profile: names[0], User: names[1], Session: names[2], ID: names[3],
	}, nil
}
