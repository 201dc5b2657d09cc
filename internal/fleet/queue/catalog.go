package queue

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Catalog reads the sessions' records. It remembers those that have an owner or a
// sandbox, and reads only what has changed and only when asked, so idle sessions cost no traffic.
type Catalog struct {
	conn *Conn
	// copiesWorker has it start from a worker's catalog.
	copiesWorker bool
	// onRefused, if set, hears of each record that is read afresh and refused.
	onRefused func(context.Context, Place, *refusedRecordError)
	// elsewhere is nil but for a worker.
	elsewhere *elsewhere

	turn     *semaphore.Weighted
	after    uint64
	byTenant map[string]map[Place]*listing
}

func newCatalog(conn *Conn, copiesWorker bool) *Catalog {
	return &Catalog{conn: conn, copiesWorker: copiesWorker, turn: semaphore.NewWeighted(1), byTenant: map[string]map[Place]*listing{}}
}

// A listing is never changed.
type listing struct {
	Place    Place  `msgpack:"place"`
	Record   Record `msgpack:"record"`
	Revision uint64 `msgpack:"revision"`
	// Signer is nil if the record is unsigned.
	Signer *wire.PublicKey `msgpack:"signer,omitempty"`
	// Refused says that it did not verify, and Record is then empty.
	Refused bool `msgpack:"refused,omitempty"`
}

// believes reports whether a listing verified, and its signer has not been revoked since.
func (c *Catalog) believes(l *listing) bool {
	if l.Signer == nil {
		return !l.Refused && c.conn.creds.Trust.AcceptsUnsigned()
	}
	return c.conn.creds.Trust.Ended(*l.Signer) == 0
}

// Read reads one record afresh. That of an unknown session is empty. A *wire.Error says that it is refused.
func (c *Catalog) Read(ctx context.Context, place Place) (Record, error) {
	v, err := c.version(ctx, place)
	return v.record, err
}

func (c *Catalog) version(ctx context.Context, place Place) (recordVersion, error) {
	m, err := c.conn.store.last(ctx, streamControl, place.subject(prefixRecord))
	if err != nil {
		return recordVersion{}, err
	}
	if m.Seq == 0 {
		return c.elsewhere.standIn(place), nil
	}
	v, err := openRecord(c.conn.creds.Trust, m)
	if refusal, ok := errors.AsType[*refusedRecordError](err); ok && c.onRefused != nil {
		if place, ok := parsePlace(m.Subject, prefixRecord); ok {
			c.onRefused(ctx, place, refusal)
		}
	}
	return v, err
}

// Visit visits the records of one agent's sessions that have an owner or a sandbox, until visit
// returns false. They come in the order of their revisions, starting above after.
func (c *Catalog) Visit(ctx context.Context, tenant, agent string, after uint64, visit func(p Place, r Record, revision uint64) bool) error {
	listings, _, err := c.since(ctx, after, func(p Place) bool { return p.Tenant == tenant && p.Agent == agent })
	for _, l := range listings {
		if c.believes(l) && !visit(l.Place, l.Record, l.Revision) {
			break
		}
	}
	return err
}

// since returns the listings above a revision that match, in order, and the revision up to which they are complete.
func (c *Catalog) since(ctx context.Context, after uint64, match func(Place) bool) (listings []*listing, through uint64, err error) {
	err = c.fresh(ctx, func() {
		through = c.after
		for _, tenant := range c.byTenant {
			for place, l := range tenant {
				if l.Revision > after && match(place) {
					listings = append(listings, l)
				}
			}
		}
	})
	slices.SortFunc(listings, func(a, b *listing) int { return cmp.Compare(a.Revision, b.Revision) })
	return listings, through, err
}

// All returns the records of all sessions that have an owner or a sandbox, but for those that are refused.
func (c *Catalog) All(ctx context.Context) (map[Place]Record, error) {
	records := map[Place]Record{}
	return records, c.fresh(ctx, func() {
		for _, tenant := range c.byTenant {
			for place, l := range tenant {
				if c.believes(l) {
					records[place] = l.Record
				}
			}
		}
	})
}

// Snapshots returns the ids of those that a tenant's sessions need, and whether it could believe all of their records.
func (c *Catalog) Snapshots(ctx context.Context, tenant string) (ids map[string]bool, complete bool, err error) {
	ids, complete = map[string]bool{}, true
	err = c.fresh(ctx, func() {
		for _, l := range c.byTenant[tenant] {
			sandbox := l.Record.Sandbox
			complete = complete && c.believes(l) && (sandbox == nil || !strings.Contains(sandbox.Provider(), baseMark))
			for _, id := range sandbox.Base().Snapshots() {
				ids[id] = true
			}
		}
	})
	return ids, complete, err
}

// sandboxes counts a tenant's, and the reservations that were written before a revision.
func (c *Catalog) sandboxes(ctx context.Context, tenant string, before uint64) (count int, err error) {
	err = c.fresh(ctx, func() {
		for _, l := range c.byTenant[tenant] {
			if c.believes(l) && (l.Record.Sandbox != nil || l.Record.Reserved && l.Revision < before) {
				count++
			}
		}
	})
	return count, err
}

// fresh reads what has changed, and then calls look in the same turn.
func (c *Catalog) fresh(ctx context.Context, look func()) error {
	if c.turn.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer c.turn.Release(1)
	c.elsewhere.reading()
	if c.after == 0 && c.copiesWorker {
		c.copyWorker(ctx)
	}
	err := c.conn.store.scan(ctx, streamControl, join(prefixRecord, "*", "*", "*"), c.after, func(m stored) bool {
		if place, ok := parsePlace(m.Subject, prefixRecord); ok {
			c.note(c.listingOf(place, m))
		}
		c.after = m.Seq
		return true
	})
	if err == nil {
		look()
	}
	return err
}

// listingOf spends no verification on the many sessions that ended before it knew of them. It needs the turn.
func (c *Catalog) listingOf(place Place, m stored) *listing {
	l := &listing{Place: place, Revision: m.Seq}
	if c.byTenant[place.Tenant][place] == nil && looksUnused(m) {
		return l
	}
	v, err := openRecord(c.conn.creds.Trust, m)
	l.Record, l.Refused = v.record, err != nil
	if v.signer != nil {
		l.Signer = new(v.signer.Key)
	}
	return l
}

// note needs the turn.
func (c *Catalog) note(l *listing) {
	c.elsewhere.note(l)
	tenant := l.Place.Tenant
	if l.Record.unused() && !l.Refused {
		delete(c.byTenant[tenant], l.Place)
		return
	}
	if c.byTenant[tenant] == nil {
		c.byTenant[tenant] = map[Place]*listing{}
	}
	c.byTenant[tenant][l.Place] = l
}

// InUse reports whether a scope's record, read afresh, has an owner or names the sandbox with this handle.
func (c *Catalog) InUse(ctx context.Context, scope wire.Digest, handle string) (bool, error) {
	r, err := c.Read(ctx, Place{Tenant: "*", Agent: "*", Scope: scope})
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
