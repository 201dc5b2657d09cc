package queue

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/recode"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// restoreWork restores a tenant's results, and sees to it that each request which has none gets one without running.
// It returns how many those are, and sets t.LostBefore if the tenant's log was lost.
func (r restorer) restoreWork(ctx context.Context, t *Tenant) (int, error) {
	results, log := r.backup.snapshot(streamState(t.Name)), r.backup.snapshot(streamRequests(t.Name))
	if log.Config.Name == "" { // it was added during the back-up
		return 0, nil
	}
	loaded, err := r.loadFile(ctx, results)
	purges := &purgeMarks{slots: Slots{conn: r.conn}, tenant: t.Name}
	if err == nil && !loaded {
		purges.keptSince, err = r.keptSince(ctx, results)
	}
	if err == nil && !loaded {
		err = r.mergeResults(ctx, results, purges)
	}
	if err != nil {
		return 0, err
	}
	unfinished, err := r.unfinished(ctx, log, results, purges)
	if err != nil {
		return 0, err
	}
	rest, err := r.restoreLog(ctx, *t, log, unfinished)
	if err != nil {
		return 0, err
	}
	for _, p := range rest {
		if err := withinStep(ctx, func(ctx context.Context) error { return r.interrupt(ctx, p) }); err != nil {
			return 0, err
		}
	}
	live, err := r.info(ctx, log.Config.Name)
	if err != nil || live == nil || sameStream(live, log) {
		return len(unfinished), err
	}
	t.LostBefore = wire.InstantOf(live.Created)
	return len(unfinished), r.markLoss(ctx, *t)
}

// mergeResults stores each result whose slot is empty, or has the claim that the result replaced.
func (r restorer) mergeResults(ctx context.Context, saved SavedStream, purges *purgeMarks) error {
	if err := r.keepAsLong(ctx, saved); err != nil {
		return err
	}
	return r.merge(ctx, saved, func(ctx context.Context, m stored) error {
		kind := m.header().Get(headerKind)
		if kind == kindClaim {
			return nil
		}
		place, _ := parsePlace(m.Subject[:max(0, strings.LastIndexByte(m.Subject, '.'))], prefixState)
		if purged, err := purges.cover(ctx, place, m.Time); purged || err != nil {
			return err
		}
		live, err := r.conn.store.last(ctx, saved.Config.Name, m.Subject)
		if err == nil && (live.Seq == 0 || live.header().Get(headerKind) == kindClaim && live.Time.Before(m.Time)) {
			w := write{stream: saved.Config.Name, subject: m.Subject, expect: live.Seq, data: m.Data, kind: kind}
			if kind == "" { // it gets a new time, by which its worker may have been revoked
				existed := storedState(m.header(), m.Data, m.Seq, m.Time).Existed(r.conn.creds.Trust)
				w.witness = (&wire.Witness{Message: wire.MessageDigest(m.Data), At: existed}).Seal(r.conn.creds.Signer)
			}
			_, _, err = r.conn.store.swap(ctx, w)
		}
		return err
	})
}

// purgeMarks keeps a restore from bringing back what a purge has erased.
type purgeMarks struct {
	slots   Slots
	tenant  string
	byPlace sync.Map // of wire.Instant
	// keptSince is that of the tenant's results.
	keptSince time.Time
}

// cover reports whether a session has been purged since a time.
func (p *purgeMarks) cover(ctx context.Context, place Place, at time.Time) (bool, error) {
	if place.Tenant != p.tenant || at.Before(p.keptSince) {
		return true, nil
	}
	before, known := p.byPlace.Load(place)
	if !known {
		state, err := p.slots.State(ctx, place, purgeSlot)
		if err != nil {
			return false, err
		}
		mark, _ := markOf(state.Result) // one that cannot be read covers nothing
		before, _ = p.byPlace.LoadOrStore(place, mark.Before)
	}
	return wire.InstantOf(at) < before.(wire.Instant), nil
}

// unfinished returns the saved requests that have no result, and that the fleet is not working on, oldest first.
func (r restorer) unfinished(ctx context.Context, log, results SavedStream, purges *purgeMarks) (unfinished []Pending, err error) {
	live, err := r.info(ctx, log.Config.Name)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	// A retry must not run for as long as a result would have answered it, which is after the request has left the log.
	log.Config.MaxAge = results.Config.MaxAge
	err = r.merge(ctx, log, func(ctx context.Context, m stored) error {
		p, err := purges.slots.pending(ctx, m)
		if p == nil {
			return err
		}
		skip, err := purges.cover(ctx, p.Place, m.Time)
		if err == nil && !skip && live != nil {
			skip, err = r.inHand(ctx, *p)
		}
		if err == nil && !skip {
			mu.Lock()
			defer mu.Unlock()
			unfinished = append(unfinished, *p)
		}
		return err
	})
	slices.SortFunc(unfinished, func(a, b Pending) int { return cmp.Compare(a.Seq, b.Seq) })
	return unfinished, err
}

// inHand reports whether the fleet's own log has the request, or a retry of it that has started.
func (r restorer) inHand(ctx context.Context, p Pending) (bool, error) {
	seq := p.Seq
	if p.State.Claim != nil {
		seq = p.State.Claim.Seq
	}
	if seq == 0 {
		return false, nil
	}
	m, err := r.conn.store.next(ctx, streamRequests(p.Place.Tenant), p.Place.subject(prefixRequest), seq-1)
	if err != nil || m.Seq != seq || p.State.Claim == nil {
		return m.Seq == seq && bytes.Equal(m.Data, p.Message), err
	}
	envelope, _ := wire.OpenEnvelope(m.Data)
	return envelope != nil && envelope.ID == p.Envelope.ID, nil
}

// restoreLog makes sure that the tenant has a log. On empty servers that is the saved one with only the jobs that were
// running, whose sandboxes know them by their sequences and may have their outcomes. It returns the other requests.
func (r restorer) restoreLog(ctx context.Context, t Tenant, log SavedStream, unfinished []Pending) (rest []Pending, err error) {
	if r.liveControl != nil { // the sessions' cursors may be past the saved log's end
		return unfinished, withinStep(ctx, func(ctx context.Context) error { return r.conn.Directory().makeStreams(ctx, t) })
	}
	var running []stored
	for _, p := range unfinished {
		if claim := p.State.Claim; claim == nil || claim.Seq != p.Seq || time.Since(p.Accepted) > LogAge-time.Hour {
			rest = append(rest, p)
			continue
		}
		// Its generation may be above any that a new control stream gives out, which would shut every owner out.
		claim := *p.State.Claim
		claim.Generation = 0
		if err := withinStep(ctx, func(ctx context.Context) error {
			_, _, err := r.conn.store.swap(ctx, claimWrite(p, recode.Marshal(p.State.claim, claim)))
			return err
		}); err != nil {
			return nil, err
		}
		running = append(running, stored{Subject: p.Place.subject(prefixRequest), Seq: p.Seq, Header: archivedHeader(headerRestored, "1"), Data: p.Message, Time: p.Accepted})
	}
	loaded, err := r.loadMessages(ctx, log, running)
	if !loaded {
		return unfinished, err
	}
	// A copy of a running job's request needs nothing more.
	return slices.DeleteFunc(rest, func(p Pending) bool {
		return p.State.Claim != nil && slices.ContainsFunc(running, func(m stored) bool { return m.Seq == p.State.Claim.Seq })
	}), nil
}

// interrupt takes a request's slot with a claim that no worker acts on, and logs the request again so that one signs its result.
func (r restorer) interrupt(ctx context.Context, p Pending) error {
	claim := Claim{Restored: true, Request: p.Envelope.Hash(), Origin: p.Envelope.Origin(p.Message)}
	_, won, err := r.conn.store.swap(ctx, claimWrite(p, wire.Marshal(claim)))
	if !won { // a retry or a copy has the slot
		return err
	}
	return r.conn.store.publish(ctx, p.Place.subject(prefixRequest), Hints{Restored: true}.header(), p.Message)
}

// claimWrite replaces what a request's slot was seen to hold.
func claimWrite(p Pending, claim []byte) write {
	subject := p.Place.slotSubject(prefixState, SlotOfID(p.Envelope.ID))
	return write{stream: streamState(p.Place.Tenant), subject: subject, expect: p.State.seq, data: claim, kind: kindClaim}
}

// markLoss tells each of a tenant's agents that its earlier requests are lost, unless they have a result or a claim.
func (r restorer) markLoss(ctx context.Context, t Tenant) error {
	marked := map[string]bool{}
	for _, m := range r.control {
		if _, ok := m.under(prefixKey); !ok {
			continue
		}
		key, _ := r.conn.creds.Trust.OpenKeyRecord(m.Data, wire.RoleAgent)
		if key == nil || key.Tenant != t.Name || marked[key.Name] {
			continue
		}
		marked[key.Name] = true
		subject := Place{Tenant: t.Name, Agent: key.Name, Scope: allScopes}.slotSubject(prefixState, purgeSlot)
		if err := withinStep(ctx, func(ctx context.Context) error {
			return r.conn.store.publish(ctx, subject, map[string][]string{headerKind: {kindPurge}}, wire.Marshal(PurgeMark{Before: t.LostBefore}))
		}); err != nil {
			return err
		}
	}
	return nil
}

// allScopes is where an agent finds the mark of a restore. No session has it.
var allScopes wire.Digest

// LostBefore returns the issue time before which the fleet has lost the agent's requests that have no result, or zero.
func (a *Agent) LostBefore(ctx context.Context) (wire.Instant, error) {
	mark, err := a.PurgeMark(ctx, allScopes)
	return mark.Before, err
}

// ErrLost is why a request that a restore could not account for is interrupted.
var ErrLost = wire.Errorf(wire.CodeSessionUnavailable,
	"the fleet was restored from a back-up that has no result for the request; it may have run in part or in full, so check its effects")
