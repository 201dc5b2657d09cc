package queue

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Record is what the fleet knows of a session. Only its owner changes it.
type Record struct {
	// Owner is the node that reads the session's log. It is empty while the session is idle.
	Owner string `msgpack:"owner,omitempty"`
	// Cursor is a sequence up to which every entry is settled.
	Cursor uint64 `msgpack:"cursor,omitempty"`
	// Sandbox is nil before the session's first job, and after its destroy.
	Sandbox *SandboxRecord `msgpack:"sandbox,omitempty"`
	// PurgedBefore keeps a request that was issued earlier from being replayed, its result being gone.
	PurgedBefore wire.Instant `msgpack:"purged_before,omitempty"`
	// LostBefore is the sequence of a forced destroy. Earlier entries were
	// meant for a sandbox that is out of reach, and must not run in another.
	LostBefore uint64 `msgpack:"lost_before,omitempty"`
	// Reserved says that its first sandbox is being made, and counts against the tenant's quota.
	Reserved bool `msgpack:"reserved,omitempty"`
	// HandedOver says that the last owner left work unfinished, and Protocol what the next should serve.
	HandedOver bool `msgpack:"handed_over,omitempty"`
	Protocol   int  `msgpack:"protocol,omitempty"`
	// Busy is when an owner last saw requests wait behind the session's own work.
	Busy wire.Instant `msgpack:"busy,omitempty"`
	// Network is the digest of the hosts that a create up to the cursor narrowed the session to, or tried to.
	Network *wire.Digest `msgpack:"network,omitempty"`
	// Credentials are the session's own, sealed. They end with its sandbox.
	Credentials []Credential `msgpack:"credentials,omitempty"`
	// HeldTerms says that an earlier version of this record had labels, hosts or credentials, which a purge must get rid of.
	HeldTerms bool `msgpack:"held_terms,omitempty"`
	// Notices wait for the session's next job.
	Notices []wire.Notice `msgpack:"notices,omitempty"`
	// Stay is set if the last try to move the session failed.
	Stay *Stay `msgpack:"stay,omitempty"`
}

// A SandboxRecord describes a session's sandbox.
type SandboxRecord struct {
	Profile string         `msgpack:"profile"`
	Type    string         `msgpack:"type"` // see Provider and Image
	Mode    wire.ScopeMode `msgpack:"mode"`
	Session string         `msgpack:"session,omitempty"`
	User    string         `msgpack:"user,omitempty"`
	// Attached says that it is someone else's environment.
	Attached bool   `msgpack:"attached,omitempty"`
	Handle   string `msgpack:"handle"`
	// Alias is the scope that the provider knows it by, if it came from a warm pool or has a narrowed network.
	Alias *wire.Digest `msgpack:"alias,omitempty"`
	// Node is the only node that can reach the sandbox; empty if any can.
	Node string `msgpack:"node,omitempty"`
	// Boot names the sandbox's current start; empty while it is stopped.
	Boot string `msgpack:"boot,omitempty"`
	// Inspectable says that a worker which inspects download-only hosts began this start, so its jobs trust the broker.
	Inspectable bool `msgpack:"inspectable,omitempty"`
	// Authority is the generation of the workers' secret whose CA this start's processes trust.
	Authority int `msgpack:"authority,omitempty"`
	// Ended says that it stopped without being told to, which the next job must hear.
	Ended bool `msgpack:"ended,omitempty"`
	// PartlyDestroyed says that a destroy began and did not finish, so some of its files may be gone.
	PartlyDestroyed bool `msgpack:"partly_destroyed,omitempty"`
	// OverDisk says that its files were over the limit when it was last measured.
	OverDisk bool         `msgpack:"over_disk,omitempty"`
	Tenure   *wire.Tenure `msgpack:"tenure,omitempty"`
	Created  wire.Instant `msgpack:"created"`
	LastUsed wire.Instant `msgpack:"last_used"`
	// While it is paused, these say when its lifetime was to end, or that it had no end.
	EndsAfterPause    wire.Instant `msgpack:"ends_after_pause,omitempty"`
	EndlessAfterPause bool         `msgpack:"endless_after_pause,omitempty"`
}

// Equal reports whether two records say the same. Either may be nil.
func (s *SandboxRecord) Equal(other *SandboxRecord) bool {
	return bytes.Equal(wire.Marshal(s), wire.Marshal(other))
}

// NeedsStopping reports whether the sandbox is awake, or was for one call and has yet to be removed.
func (s *SandboxRecord) NeedsStopping() bool { return s.Boot != "" || s.Mode == wire.PerCall }

// LacksAuthority reports whether the sandbox is awake, perhaps with processes that do not trust the broker's CA. s may be nil.
func (s *SandboxRecord) LacksAuthority() bool { return s != nil && s.Boot != "" && !s.Inspectable }

// ErrNotOwner says that another worker has taken the session.
var ErrNotOwner = errors.New("another worker has taken the session")

// pinnedTo returns the only node that can serve the session, if there is one.
func (r Record) pinnedTo() string {
	if r.Sandbox == nil {
		return ""
	}
	return r.Sandbox.Node
}

// Holder returns the node that the session's next request must go to, if there is one.
func (r Record) Holder() string { return cmp.Or(r.pinnedTo(), r.Owner) }

func (r Record) hasTerms() bool {
	return len(r.Credentials) > 0 || r.Sandbox != nil && r.Sandbox.Tenure != nil && len(r.Sandbox.Tenure.Terms.Labels)+len(r.Sandbox.Tenure.Terms.Hosts) > 0
}

func (r Record) unused() bool { return r.Owner == "" && r.Sandbox == nil }

// ttl is how long the record is kept if nothing replaces it. Zero keeps it.
func (r Record) ttl() time.Duration {
	switch {
	case !r.unused():
		return 0
	case len(r.Notices) > 0:
		return noticeAge
	}
	return tombstoneAge
}

// unfinished reports whether the last owner may have left entries that it had admitted.
func (r Record) unfinished() bool { return r.Owner != "" || r.HandedOver }

// Stranded reports whether a sandbox keeps files that none of some workers would serve,
// since its profile has been renamed or removed, or has another scope or type.
func (s *SandboxRecord) Stranded(adverts []*wire.Advert) bool {
	if s == nil || s.Mode == wire.PerCall || s.Attached || s.Tenure.Over(time.Now()) {
		return false
	}
	if i := slices.IndexFunc(adverts, func(a *wire.Advert) bool { return a.Node == s.Node }); i >= 0 {
		adverts = adverts[i : i+1] // no other can reach it
	}
	return !slices.ContainsFunc(adverts, func(a *wire.Advert) bool {
		p := a.Profile(s.Profile)
		return p != nil && p.Scope == s.Mode && p.Type == s.Provider() && !p.Capabilities.Attached
	})
}
