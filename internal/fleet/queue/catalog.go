package queue

import (
	"context"
	"maps"
	"sync"
)

// A catalog holds the records of the sessions that are in use or have a sandbox.
// It reads only what has changed, and only when asked, so idle sessions cost no traffic.
type catalog struct {
	conn *Conn

	mu       sync.Mutex
	after    uint64
	byTenant map[string]map[Place]listing
}

type listing struct {
	Record
	revision uint64
}

// read brings the catalog up to date, and calls use under its lock.
func (c *catalog) read(ctx context.Context, use func()) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.conn.records(ctx, "*", "*", c.after, func(place Place, r Record, revision uint64) bool {
		if c.byTenant[place.Tenant] == nil {
			c.byTenant[place.Tenant] = map[Place]listing{}
		}
		if c.after = revision; r.unused() {
			delete(c.byTenant[place.Tenant], place)
		} else {
			c.byTenant[place.Tenant][place] = listing{r, revision}
		}
		return true
	})
	if err == nil {
		use()
	}
	return err
}

func (c *catalog) all(ctx context.Context) (map[Place]Record, error) {
	records := map[Place]Record{}
	return records, c.read(ctx, func() {
		for tenant := range maps.Values(c.byTenant) {
			for place, l := range tenant {
				records[place] = l.Record
			}
		}
	})
}

// Sessions returns the records of all sessions that have an owner or a sandbox.
func (n *Node) Sessions(ctx context.Context) (map[Place]Record, error) { return n.catalog.all(ctx) }

// Sessions returns the records of all sessions that have an owner or a sandbox.
func (c *Conn) Sessions(ctx context.Context) (map[Place]Record, error) { return newCatalog(c).all(ctx) }

func newCatalog(conn *Conn) *catalog {
	return &catalog{conn: conn, byTenant: map[string]map[Place]listing{}}
}

// ReserveSandbox counts a session's first sandbox against its tenant's quota,
// or refuses it with a *wire.Error. The caller's next Save must clear Record.Reserved.
//
// The reservation is written before the others are counted, and yields only to
// earlier ones, so of two that race for the last place exactly one gets it.
func (s *Session) ReserveSandbox(ctx context.Context) error {
	quota := s.Tenancy.Quotas().Sandboxes
	if quota == 0 {
		return nil
	}
	record := s.Record()
	record.Reserved = true
	if err := s.Save(ctx, record); err != nil {
		return err
	}
	others, catalog := 0, s.node.catalog
	if err := catalog.read(ctx, func() {
		for _, l := range catalog.byTenant[s.Place.Tenant] {
			if l.Sandbox != nil || l.Reserved && l.revision < s.revision {
				others++
			}
		}
	}); err != nil || others < quota {
		return err
	}
	return OverQuota("the tenant has %d sandboxes, which is its quota; destroy a session, or use one that exists", quota)
}
