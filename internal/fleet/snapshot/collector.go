package snapshot

import (
	"context"
	"errors"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	collectEvery = 5 * time.Minute
	// grace is how long a hidden record stays although no session names it, since one that has just looked it up may be
	// about to. It is also how long an upload may be silent. The workers' clocks must agree to well within it.
	grace = time.Hour
)

// Sessions says which snapshots are in use. A queue.Catalog does.
type Sessions interface {
	// Snapshots returns the ids of those that a tenant's sessions need, and whether it could believe all of their records.
	Snapshots(ctx context.Context, tenant string) (ids map[string]bool, complete bool, err error)
}

// A Collector deletes what nothing needs any more. Each of its writes is a compare-and-set, and it
// remembers nothing between passes. So any number can run at once, and each can be killed at any step.
type Collector struct {
	Service  *Service
	Sessions Sessions
}

// Run keeps the service's view of a tenant current and takes turns with the other workers at collecting, until ctx ends.
func (c Collector) Run(ctx context.Context, tenant string) {
	ticker := time.NewTicker(collectEvery)
	defer ticker.Stop()
	for {
		if err := c.takeTurn(ctx, tenant); err != nil && ctx.Err() == nil {
			c.Service.options.Log.Warn().Err(err).Str("tenant", tenant).Msg("could not collect snapshots")
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (c Collector) takeTurn(ctx context.Context, tenant string) error {
	ctx, cancel := context.WithTimeout(ctx, grace/2)
	defer cancel()
	var blank bool
	err := c.Service.view(tenant).fresh(ctx, c.Service.index, func(all *summary) { blank = all.last.Revision == 0 })
	if err != nil || blank {
		return err
	}
	ours, err := c.Service.index.TakeTurn(ctx, tenant, collectEvery-collectEvery/10)
	if err != nil || !ours {
		return err
	}
	return c.Collect(ctx, tenant)
}

// Collect makes one pass. A removed snapshot takes a few: its record goes first, then its blobs are doomed, and then they go.
func (c Collector) Collect(ctx context.Context, tenant string) error {
	s := c.Service
	// The keys come first, so the inventory has the upload or the location of each. Records expire even if a store is down.
	keys, unlisted := c.keys(ctx, tenant)
	all, err := takeInventory(ctx, s.index, tenant)
	if err != nil || all.blank { // with no rows at all, the blobs may be waiting for a restore
		return err
	}
	p := &pass{service: s, tenant: tenant, all: all, now: s.now(), needed: map[string]bool{}, uploading: map[string]bool{}}
	if p.inUse, p.sessionsKnown, err = c.Sessions.Snapshots(ctx, tenant); err != nil {
		return err
	}
	if err := p.records(ctx); err != nil {
		return err
	}
	if len(all.refused) > 0 {
		s.options.Count(tenant, EventRefused, int64(len(all.refused)))
		s.options.Log.Warn().Str("event", "snapshot_record_refused").Str("tenant", tenant).Str("key", all.refused[0]).Int("count", len(all.refused)).
			Msg("a snapshot's record does not verify, so none of the tenant's blobs are collected; see `yardctl tenants mend`")
		return nil
	}
	err = errors.Join(unlisted, p.pointers(ctx), p.locations(ctx))
	for store, blobs := range s.stores {
		err = errors.Join(err, p.strays(ctx, blobs, keys[store]))
	}
	return err
}

// keys lists each store that answers.
func (c Collector) keys(ctx context.Context, tenant string) (keys map[string][]string, failures error) {
	keys = map[string][]string{}
	for store, blobs := range c.Service.stores {
		var err error
		keys[store], err = blobs.List(ctx, tenant)
		failures = errors.Join(failures, err)
	}
	return keys, failures
}

// A pass acts on one inventory. A write that loses to another is left for the next pass.
type pass struct {
	service *Service
	tenant  string
	all     *inventory
	now     wire.Instant
	// inUse has the ids that sessions name, and sessionsKnown says that there are no others.
	inUse         map[string]bool
	sessionsKnown bool
	// needed has the key of the location of each layer that a record needs, and uploading those that an upload has pinned.
	needed, uploading map[string]bool
}

func (p *pass) records(ctx context.Context) error {
	for _, at := range p.all.records {
		for _, layer := range at.value.needs() {
			p.needed[blobKey(layer.Digest)] = true
		}
		for _, layer := range at.value.Pinned {
			p.uploading[blobKey(layer.Digest)] = true
		}
		next, event := p.fate(at.value)
		if next == at.value {
			continue
		}
		won, err := at.swap(ctx, p.service.index, next)
		if err != nil {
			return err
		}
		if won && event != "" {
			p.service.options.Count(p.tenant, event, 1)
		}
	}
	return nil
}

// fate returns what takes a record's place: itself, a changed copy, or nil.
func (p *pass) fate(r *Record) (*Record, Event) {
	overdue := p.now.Time().Sub(r.Changed.Time()) > grace
	next := r.hidden(p.now)
	next.Held = p.inUse[r.ID]
	switch {
	case r.Upload != "" && overdue:
		return nil, EventCollected
	case r.Upload != "", r.visible(p.now):
		return r, ""
	case !r.Hidden:
		return next, EventExpired
	case !next.Held && !p.sessionsKnown:
		return r, ""
	case next.Held != r.Held:
		return next, ""
	case !r.Held && overdue:
		return nil, EventCollected
	}
	return r, ""
}

// pointers deletes the names of snapshots that are gone or hidden.
func (p *pass) pointers(ctx context.Context) error {
	for _, at := range p.all.pointers {
		if at.value == nil || p.all.records[recordKey(at.value.Agent, at.value.ID)].value.listed() {
			continue
		}
		if _, err := at.swap(ctx, p.service.index, nil); err != nil {
			return err
		}
	}
	return nil
}

// locations dooms the blobs that no record needs, and deletes those that were doomed before. An upload that saw
// one of those undoomed had pinned it by then, so the inventory has its pin. One that sees it doomed races for the row.
func (p *pass) locations(ctx context.Context) error {
	for key, at := range p.all.locations {
		blob := at.value
		if blob == nil || p.service.stores[blob.Store] == nil || p.needed[key] && !blob.Doomed {
			continue
		}
		var next *location
		if p.needed[key] || !blob.Doomed {
			next = new(*blob)
			next.Doomed = !blob.Doomed
		}
		won, err := at.swap(ctx, p.service.index, next)
		if won && next == nil {
			p.service.options.Count(p.tenant, EventBytesCollected, blob.Size)
			err = p.service.stores[blob.Store].Delete(ctx, p.tenant, blob.Key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// strays deletes the blobs that no location names, which a killed upload or collector has left.
func (p *pass) strays(ctx context.Context, blobs Blobs, keys []string) error {
	for _, key := range keys {
		digest, ours := digestIn(key)
		layer := blobKey(digest)
		at := p.all.locations[layer]
		located := at.value != nil && at.value.Key == key
		// It may be the only copy of a layer whose location is lost, or is in a store that this worker does not know.
		unsure := p.needed[layer] && (at.value == nil || p.service.stores[at.value.Store] == nil)
		if !ours || located || unsure || p.uploading[layer] {
			continue
		}
		if err := blobs.Delete(ctx, p.tenant, key); err != nil {
			return err
		}
	}
	return nil
}
