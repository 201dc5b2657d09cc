// Package audit writes the log records that tell of decisions.
package audit

import (
	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Side is where a decision was made.
type Side string

// The sides.
const (
	Agent  Side = "agent"
	Worker Side = "worker"
)

// Refusal writes the one warning that a denial gets; any other refusal writes
// nothing. It takes only the request's heading, so that no code or spec can
// reach the log, and the session appears as a digest.
func Refusal(log zerolog.Logger, side Side, key *wire.KeyRecord, h wire.Heading, refusal *wire.Error) {
	if refusal == nil || refusal.Code != wire.CodePermissionDenied {
		return
	}
	log.Warn().
		Str("event", "denied").
		Str("side", string(side)).
		Str("operation", clip(string(h.Op))).
		Str("profile", clip(h.Profile)).
		Str("tenant", key.Tenant).
		Str("agent", key.Name).
		Str("session_digest", wire.SessionDigest(h.Session)).
		Msg(refusal.Message)
}

// clip bounds a field of a request that may not have been validated.
func clip(s string) string { return s[:min(len(s), wire.MaxNameBytes)] }
