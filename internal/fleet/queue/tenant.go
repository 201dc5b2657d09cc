package queue

import "github.com/sandyard-project/sandyard/pkg/wire"

// A Tenant is one NATS account's worth of agents.
type Tenant struct {
	Name   string `json:"name"   msgpack:"name"`
	Quotas Quotas `json:"quotas" msgpack:"quotas"`
	// LostBefore is when its log began anew, if the fleet has been restored. A request that was issued earlier may have run, and must not start.
	LostBefore wire.Instant `json:"-" msgpack:"lost_before,omitempty"`
}

// Quotas hold for a tenant across the fleet. Zero means no limit.
type Quotas struct {
	Waiting int `json:"waiting" msgpack:"waiting,omitempty"` // jobs; more are refused
	Running int `json:"running" msgpack:"running,omitempty"` // jobs; more wait
	// Background counts the background jobs that are running; more are refused.
	Background int `json:"background" msgpack:"background,omitempty"`
	// Sandboxes counts the sessions that have one, awake or not.
	Sandboxes int `json:"sandboxes" msgpack:"sandboxes,omitempty"`
	// StoredBytes counts requests, results and snapshots.
	StoredBytes int64 `json:"stored_bytes" msgpack:"stored_bytes,omitempty"`
}

// logBytes is the size at which the server refuses the tenant's requests, or -1.
// The server sets that much aside; workers trim the log long before it is full.
func (t Tenant) logBytes() int64 {
	if t.Quotas.StoredBytes == 0 {
		return -1
	}
	return min(max(t.Quotas.StoredBytes/8, 8<<20), 1<<30)
}

// OverQuota is a refusal that time or a clean-up can lift.
func OverQuota(format string, args ...any) *wire.Error {
	e := wire.Errorf(wire.CodeQuotaExceeded, format, args...)
	e.Retryable = true
	return e
}
