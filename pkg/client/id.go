package client

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const generatedIDLength = 16

func newID() string { return strings.ToLower(rand.Text()[:generatedIDLength]) }

// looksGenerated reports whether an id has the form of newID's, or of idInSession's.
func looksGenerated(id string) bool {
	return (len(id) == generatedIDLength || len(id) == 2*generatedIDLength) && strings.Trim(id, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

// idInSession ties a generated id to its session, where the scope does not: it adds a digest of the two.
func idInSession(id string, mode wire.ScopeMode, session string) string {
	if mode == wire.PerSession {
		return id
	}
	sum := sha256.Sum256([]byte(id + "\x00" + session))
	return id + strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:generatedIDLength])
}
