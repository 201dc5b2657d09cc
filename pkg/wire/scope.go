package wire

// A ScopeMode says which requests share a sandbox.
type ScopeMode string

// The scope modes.
const (
	PerCall    ScopeMode = "per_call"    // none do
	PerSession ScopeMode = "per_session" // those of one session
	PerRuntime ScopeMode = "per_runtime" // those of one agent and user, whatever the session
)

// An Address holds all that a scope is derived from.
type Address struct {
	Tenant, Agent, User, Profile, Session string
	// ID is the request's id, or for a cancel that of its target.
	ID string
}

// Scope derives the digest that names a sandbox and its request log.
func (a Address) Scope(mode ScopeMode) Digest {
	name := a.Session
	switch mode {
	case PerCall:
		name = a.ID
	case PerRuntime:
		name = ""
	case PerSession:
	}
	return digest("sandyard/scope/1",
		[]byte(a.Tenant), []byte(a.Agent), []byte(a.User), []byte(a.Profile), []byte(mode), []byte(name))
}

// ModeOf returns the mode under which a derives scope, if there is one.
func (a Address) ModeOf(scope Digest) (ScopeMode, bool) {
	for _, mode := range []ScopeMode{PerSession, PerCall, PerRuntime} {
		if a.Scope(mode) == scope {
			return mode, true
		}
	}
	return "", false
}
