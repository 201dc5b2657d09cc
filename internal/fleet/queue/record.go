package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"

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
	// HeldTerms says that an earlier version of this record had labels or hosts, which a purge must get rid of.
	HeldTerms bool `msgpack:"held_terms,omitempty"`
}

// A SandboxRecord describes a session's sandbox.
type SandboxRecord struct {
	Profile string         `msgpack:"profile"`
	Type    string         `msgpack:"type"`
	Mode    wire.ScopeMode `msgpack:"mode"`
	Session string         `msgpack:"session,omitempty"`
	User    string         `msgpack:"user,omitempty"`
	// Attached says that it is someone else's environment.
	Attached bool   `msgpack:"attached,omitempty"`
	Handle   string `msgpack:"handle"`
	// Alias is the scope that the provider knows it by, if it came from a warm pool.
	Alias *wire.Digest `msgpack:"alias,omitempty"`
	// Node is the only node that can reach the sandbox; empty if any can.
	Node string `msgpack:"node,omitempty"`
	// Boot names the sandbox's current start; empty while it is stopped.
	Boot string `msgpack:"boot,omitempty"`
	// Inspectable says that a worker which inspects download-only hosts began this start, so its jobs trust the broker.
	Inspectable bool `msgpack:"inspectable,omitempty"`
	// Ended says that it stopped without being told to, which the next job must hear.
	Ended bool `msgpack:"ended,omitempty"`
	// OverDisk says that its files were over the limit when it was last measured.
	OverDisk bool         `msgpack:"over_disk,omitempty"`
	Tenure   *wire.Tenure `msgpack:"tenure,omitempty"`
	Created  wire.Instant `msgpack:"created"`
	LastUsed wire.Instant `msgpack:"last_used"`
	// While it is paused, these say when its lifetime was to end, or that it had no end.
	EndsAfterPause    wire.Instant `msgpack:"ends_after_pause,omitempty"`
	EndlessAfterPause bool         `msgpack:"endless_after_pause,omitempty"`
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
	return r.Sandbox != nil && r.Sandbox.Tenure != nil && len(r.Sandbox.Tenure.Terms.Labels)+len(r.Sandbox.Tenure.Terms.Hosts) > 0
}

func (r Record) unused() bool { return r.Owner == "" && r.Sandbox == nil }

// unfinished reports whether the last owner may have left entries that it had admitted.
func (r Record) unfinished() bool { return r.Owner != "" || r.HandedOver }

// Record reads one afresh. That of an unknown session is empty.
func (n *Node) Record(ctx context.Context, place Place) (Record, error) {
	r, _, err := n.conn.readRecord(ctx, place)
	return r, err
}

func (c *Conn) readRecord(ctx context.Context, place Place) (Record, uint64, error) {
	var r Record
	m, err := c.last(ctx, streamControl, place.subject(prefixRecord))
	if err != nil || m.Seq == 0 {
		return r, 0, err
	}
	if err := wire.Unmarshal(m.Data, &r); err != nil {
		return r, 0, fmt.Errorf("read the record of scope %s: %w", place.Scope, err)
	}
	return r, m.Seq, nil
}

func (n *Node) writeRecord(ctx context.Context, place Place, r Record, revision uint64) (uint64, error) {
	w := write{stream: streamControl, subject: place.subject(prefixRecord), expect: revision, data: wire.Marshal(r)}
	w.ready = n.awaitConfirmed // or a cursor from before a restore would skip new entries
	if r.unused() {
		w.ttl = tombstoneAge
	}
	m, won, err := n.conn.swap(ctx, w)
	if err == nil && !won {
		err = ErrNotOwner
	}
	return m.Seq, err
}

// Records visits the records of one agent's sessions, until visit returns false. They come
// in the order of their revisions, starting above after; one that changes meanwhile comes again.
func (n *Node) Records(ctx context.Context, tenant, agent string, after uint64, visit func(p Place, r Record, revision uint64) bool) error {
	return n.conn.records(ctx, tenant, agent, after, visit)
}

func (c *Conn) records(ctx context.Context, tenant, agent string, after uint64, visit func(Place, Record, uint64) bool) error {
	return c.scan(ctx, streamControl, join(prefixRecord, tenant, agent, "*"), after, func(m stored) bool {
		var r Record
		place, ok := parsePlace(m.Subject, prefixRecord)
		return !ok || wire.Unmarshal(m.Data, &r) != nil || visit(place, r, m.Seq)
	})
}

// InUse reports whether a scope's record, read afresh, has an owner or names the sandbox with this handle.
func (n *Node) InUse(ctx context.Context, scope wire.Digest, handle string) (bool, error) {
	var r Record
	m, err := n.conn.last(ctx, streamControl, Place{Tenant: "*", Agent: "*", Scope: scope}.subject(prefixRecord))
	if err != nil || m.Seq == 0 {
		return false, err
	}
	err = wire.Unmarshal(m.Data, &r)
	return r.Owner != "" || r.Sandbox != nil && r.Sandbox.Handle == handle, err
}
