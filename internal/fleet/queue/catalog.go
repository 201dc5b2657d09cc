package queue

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Catalog reads the sessions' records. It remembers those that have an owner or a
// sandbox, and reads only what has changed and only when asked, so idle sessions cost no traffic.
type Catalog struct {
	conn *Conn

	mu       sync.Mutex
	after    uint64
	byTenant map[string]map[Place]listing
}

type listing struct {
	Record
	revision uint64
}

// Read reads one record afresh. That of an unknown session is empty.
func (c *Catalog) Read(ctx context.Context, place Place) (Record, error) {
	v, err := c.version(ctx, place)
	return v.record, err
}

func (c *Catalog) version(ctx context.Context, place Place) (recordVersion, error) {
	m, err := c.conn.store.last(ctx, streamControl, place.subject(prefixRecord))
	if err != nil || m.Seq == 0 {
		return recordVersion{}, err
	}
	v := recordVersion{data: m.Data, revision: m.Seq}
	if err := wire.Unmarshal(m.Data, &v.record); err != nil {
		return recordVersion{}, fmt.Errorf("read the record of scope %s: %w", place.Scope, err)
	}
	return v, nil
}

// Visit visits the records of one agent's sessions, until visit returns false. They come
// in the order of their revisions, starting above after; one that changes meanwhile comes again.
func (c *Catalog) Visit(ctx context.Context, tenant, agent string, after uint64, visit func(p Place, r Record, revision uint64) bool) error {
	return c.conn.store.scan(ctx, streamControl, join(prefixRecord, tenant, agent, "*"), after, func(m stored) bool {
		var r Record
		place, ok := parsePlace(m.Subject, prefixRecord)
		return !ok || wire.Unmarshal(m.Data, &r) != nil || visit(place, r, m.Seq)
	})
}

// All returns the records of all sessions that have an owner or a sandbox.
func (c *Catalog) All(ctx context.Context) (map[Place]Record, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.refresh(ctx); err != nil {
		return nil, err
	}
	records := map[Place]Record{}
	for _, tenant := range c.byTenant {
		for place, l := range tenant {
			records[place] = l.Record
		}
	}
	return records, nil
}

// sandboxes counts a tenant's, and the reservations that were written before a revision.
func (c *Catalog) sandboxes(ctx context.Context, tenant string, before uint64) (count int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err = c.refresh(ctx)
	for _, l := range c.byTenant[tenant] {
		if l.Sandbox != nil || l.Reserved && l.revision < before {
			count++
		}
	}
	return count, err
}

// refresh needs c.mu.
func (c *Catalog) refresh(ctx context.Context) error {
	return c.Visit(ctx, "*", "*", c.after, func(place Place, r Record, revision uint64) bool {
		if c.byTenant[place.Tenant] == nil {
			c.byTenant[place.Tenant] = map[Place]listing{}
		}
		c.after = revision
		if r.unused() {
			delete(c.byTenant[place.Tenant], place)
		} else {
			c.byTenant[place.Tenant][place] = listing{r, revision}
		}
		return true
	})
}

// InUse reports whether a scope's record, read afresh, has an owner or names the sandbox with this handle.
func (c *Catalog) InUse(ctx context.Context, scope wire.Digest, handle string) (bool, error) {
	var r Record
	m, err := c.conn.store.last(ctx, streamControl, Place{Tenant: "*", Agent: "*", Scope: scope}.subject(prefixRecord))
	if err != nil || m.Seq == 0 {
		return false, err
	}
	err = wire.Unmarshal(m.Data, &r)
	return r.Owner != "" || r.Sandbox != nil && r.Sandbox.Handle == handle, err
}

// LastUse asks a session's owner, since its record lags. It gives zero if there is none to ask.
func (c *Catalog) LastUse(ctx context.Context, place Place) (at wire.Instant, err error) {
	reply, err := c.conn.call(ctx, place.subject(prefixIdle), nil)
	if errors.Is(err, nats.ErrNoResponders) {
		return 0, nil
	}
	if err == nil {
		err = wire.Unmarshal(reply.Data, &at)
	}
	return at, err
}
