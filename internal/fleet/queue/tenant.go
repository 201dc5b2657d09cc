package queue

import (
	"context"
	"errors"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Tenant is one NATS account's worth of agents.
type Tenant struct {
	Name   string `json:"name"   msgpack:"name"`
	Quotas Quotas `json:"quotas" msgpack:"quotas"`
}

// Quotas hold for a tenant across the fleet. Zero means no limit.
type Quotas struct {
	Waiting int `json:"waiting" msgpack:"waiting,omitempty"` // jobs; more are refused
	Running int `json:"running" msgpack:"running,omitempty"` // jobs; more wait
	// Sandboxes counts the sessions that have one, awake or not.
	Sandboxes int `json:"sandboxes" msgpack:"sandboxes,omitempty"`
	// StoredBytes counts requests and results.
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

// Tenants lists the tenants, in the order of their last change.
func (c *Conn) Tenants(ctx context.Context) (tenants []Tenant, err error) {
	err = c.scan(ctx, streamControl, prefixTenant+".*", 0, func(m stored) bool {
		var t Tenant
		if wire.Unmarshal(m.Data, &t) == nil {
			tenants = append(tenants, t)
		}
		return true
	})
	return tenants, err
}

// PutTenant makes or resizes a tenant's streams, and then tells the workers of it.
func (c *Conn) PutTenant(ctx context.Context, t Tenant) error {
	size := tuning{bytes: t.logBytes()}
	log, err := c.js.Stream(ctx, streamRequests(t.Name))
	if err == nil && (logSize{limit: log.CachedInfo().Config.MaxBytes, usual: size.bytes}).adjustable() {
		size = tuning{} // a full log may have been enlarged, and would lose its oldest requests
	}
	if err := c.makeRoomFor(ctx, t, size); err != nil {
		return err
	}
	return c.put(ctx, join(prefixTenant, t.Name), t)
}

func (c *Conn) makeRoomFor(ctx context.Context, t Tenant, log tuning) error {
	return c.persist(ctx, "set up the tenant's streams", func(ctx context.Context) error {
		err := c.ensureTenant(ctx, t, log, tuning{})
		if api, ok := errors.AsType[*jetstream.APIError](err); ok && (api.ErrorCode == storageExceeded || strings.Contains(api.Description, "insufficient storage")) {
			return wire.Errorf(wire.CodeQuotaExceeded, "the NATS servers cannot set aside %d MiB for the requests of tenant %s; "+
				"give it a smaller quota of stored bytes, or them more disk", t.logBytes()>>20, t.Name)
		}
		return err
	})
}

// OverQuota is a refusal that time or a clean-up can lift.
func OverQuota(format string, args ...any) *wire.Error {
	e := wire.Errorf(wire.CodeQuotaExceeded, format, args...)
	e.Retryable = true
	return e
}
