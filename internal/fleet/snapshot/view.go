package snapshot

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// pageSize is the most snapshots in one page of a list.
const pageSize = 100

// Usage is what a tenant's snapshots count for against its limits.
type Usage struct {
	Snapshots int
	// Bytes has each layer once. It leaves out those that only wait for the collector, or that only a move has stored.
	Bytes int64
}

// A view is a worker's copy of a tenant's records and names, for lists and quotas. It reads only what
// has changed, and only when asked. Its figures follow from the records, so no crash can make them drift.
type view struct {
	tenant string
	turn   *semaphore.Weighted
	read   time.Time
	summary
}

// A summary is what some rows add up to.
type summary struct {
	// last is the latest of those rows.
	last     queue.Row
	records  map[string]*row[Record]
	pointers map[string]string // to ids
	// lists has the listed records, in the order of their revisions.
	lists map[audience][]*row[Record]
	users map[wire.SHA256]int
	usage Usage
}

// An audience is those who see a snapshot in their list.
type audience struct {
	agent, user  string
	shared, step bool
}

func (r *Record) audience() audience {
	if r.Shared {
		return audience{agent: r.Agent, shared: true}
	}
	return audience{agent: r.Agent, user: r.User, step: r.Step}
}

func newSummary() summary {
	return summary{
		records: map[string]*row[Record]{}, pointers: map[string]string{}, lists: map[audience][]*row[Record]{}, users: map[wire.SHA256]int{},
	}
}

func newView(tenant string) *view {
	return &view{tenant: tenant, turn: semaphore.NewWeighted(1), summary: newSummary()}
}

// fresh reads what has changed, and then calls look in the same turn.
func (v *view) fresh(ctx context.Context, x index, look func(*summary)) error {
	if err := v.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer v.turn.Release(1)
	if v.last.Revision > 0 {
		current, err := x.Get(ctx, v.tenant, v.last.Key)
		if err != nil {
			return err
		}
		// The rows have been purged or restored, or a deletion may have come and gone unseen.
		if current.Revision < v.last.Revision || time.Since(v.read) > queue.DeletedRowAge/2 {
			v.summary = newSummary()
		}
	}
	v.read = time.Now()
	if err := x.Scan(ctx, v.tenant, v.last.Revision, func(stored queue.Row) { v.note(v.tenant, stored) }); err != nil {
		return err
	}
	look(&v.summary)
	return nil
}

func (s *summary) note(tenant string, stored queue.Row) {
	s.last = stored
	switch kind, _, _ := strings.Cut(stored.Key, "."); kind {
	case kindName:
		delete(s.pointers, stored.Key)
		if p := decode[pointer](tenant, stored).value; p != nil {
			s.pointers[stored.Key] = p.ID
		}
	case kindRecord:
		if old := s.records[stored.Key]; old != nil {
			s.remove(old)
		}
		if r := decode[Record](tenant, stored); r.value != nil {
			r.value.Config = nil // it can be large, and no list has it
			s.add(&r)
		}
	}
}

func (s *summary) add(r *row[Record]) {
	s.records[r.key] = r
	s.count(r.value, +1)
	if r.value.listed() {
		s.lists[r.value.audience()] = append(s.lists[r.value.audience()], r)
	}
}

func (s *summary) remove(r *row[Record]) {
	delete(s.records, r.key)
	s.count(r.value, -1)
	if !r.value.listed() {
		return
	}
	whose := r.value.audience()
	i := firstAbove(s.lists[whose], r.revision-1)
	s.lists[whose] = slices.Delete(s.lists[whose], i, i+1)
	if len(s.lists[whose]) == 0 {
		delete(s.lists, whose)
	}
}

// count adds a record to the usage, or with -1 takes it away.
func (s *summary) count(r *Record, sign int) {
	if r.Exempt || r.Hidden && !r.Held {
		return
	}
	if !r.Hidden {
		s.usage.Snapshots += sign
	}
	for _, layer := range r.needs() {
		before := s.users[layer.Digest]
		s.users[layer.Digest] += sign
		if before == 0 || before+sign == 0 {
			s.usage.Bytes += int64(sign) * layer.Size
		}
		if before+sign == 0 {
			delete(s.users, layer.Digest)
		}
	}
}

func firstAbove(list []*row[Record], revision uint64) int {
	i, found := slices.BinarySearchFunc(list, revision, func(r *row[Record], revision uint64) int { return cmp.Compare(r.revision, revision) })
	if found {
		i++
	}
	return i
}

// page returns the next of the snapshots that a user sees. next is zero after the last.
func (s *summary) page(who Owner, after uint64, steps bool, now wire.Instant) (page []wire.SnapshotInfo, next uint64) {
	audiences := []audience{{agent: who.Agent, user: who.User}, {agent: who.Agent, shared: true}}
	if steps {
		audiences = append(audiences, audience{agent: who.Agent, user: who.User, step: true})
	}
	var rows []*row[Record]
	for _, whose := range audiences {
		rest := s.lists[whose][firstAbove(s.lists[whose], after):]
		rows = append(rows, rest[:min(len(rest), pageSize+1)]...)
	}
	slices.SortFunc(rows, func(a, b *row[Record]) int { return cmp.Compare(a.revision, b.revision) })
	if len(rows) > pageSize {
		rows, next = rows[:pageSize], rows[pageSize-1].revision
	}
	for _, r := range rows {
		if !r.value.visible(now) {
			continue
		}
		info := r.value.Info()
		if !slices.ContainsFunc(r.value.nameKeys(), func(key string) bool { return s.pointers[key] == info.ID }) {
			info.Name = ""
		}
		page = append(page, info)
	}
	return page, next
}
