package client

import (
	"crypto/sha256"
	"encoding/base32"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Session returns the session that the handle names. See SessionVerified.
func (t *Task) Session() string { return t.ref.session }

// SessionVerified reports whether the request is certain to have named Session, even if the handle has been edited.
// It is false for a request that has an id of the caller's, under a per_call or per_runtime profile.
func (t *Task) SessionVerified() bool {
	r := t.ref
	return r.mode == wire.PerSession || r.id == idInSession(r.id[:min(len(r.id), generatedIDLength)], r.mode, r.session)
}

// Profile returns the profile that the request was made under.
func (t *Task) Profile() string { return t.ref.profile }

// idInSession ties a generated id to its session, where the scope does not: it adds a digest of the two.
func idInSession(id string, mode wire.ScopeMode, session string) string {
	if mode == wire.PerSession {
		return id
	}
	sum := sha256.Sum256([]byte(id + "\x00" + session))
	return id + strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:generatedIDLength])
}
