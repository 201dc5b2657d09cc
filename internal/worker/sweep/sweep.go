// Package sweep compares the sandboxes that exist with the sessions' records, and mends what a crash has left.
package sweep

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/pool"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/internal/worker/scopelock"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	sweepEvery = 10 * time.Minute
	// sweepAgain follows a sweep that could not finish, or that met a sandbox which may be in the making.
	sweepAgain = 15 * time.Second
)

// A Sweeper sweeps for one worker. Its exported fields must be set before use.
type Sweeper struct {
	NodeID   string
	Node     *queue.Node
	Profiles *profile.Set
	Pool     *pool.Pool
	Locks    *scopelock.Locks
	Stranded *Stranded
	Log      zerolog.Logger
	// These are the sandbox.Host's.
	Copies     sandbox.Copies
	FirstOpens sandbox.FirstOpens

	reported  map[providers.Handle]bool
	abandoned abandoned
}

// Sweep sweeps once, and returns how soon the next is due. Calls must not overlap.
func (s *Sweeper) Sweep(ctx context.Context) (next time.Duration) {
	var unsure bool
	err := event.Contain(s.Log, func() (err error) {
		if err := s.Stranded.refresh(ctx); err != nil { // first, since a provider may be slow to list
			return err
		}
		failure := errors.Join(s.destroyAllAbandoned(ctx), s.destroyAllMoved(ctx), s.destroyAllUnfinished(ctx))
		unsure, err = s.sweep(ctx)
		return errors.Join(failure, err)
	})
	if err != nil && ctx.Err() == nil {
		s.Log.Warn().Err(err).Msg("could not finish a sweep")
	}
	s.Log.Debug().Str("event", "sweep").Msg("finished a sweep")
	next = sweepEvery
	if unsure || err != nil {
		next = sweepAgain
	}
	for _, p := range s.Profiles.All() {
		if after := p.Config.DestroyAfter; after > 0 {
			next = min(next, max(after/2, time.Second))
		}
	}
	return next
}

// A stray is a sandbox that no record has been seen to name.
type stray struct {
	providers.Listing
	profile *profile.Profile
}

// sweep ends the compute of sandboxes that no session knows, and finds owners
// for the sessions that need one for their idle stop or their destroy_after.
func (s *Sweeper) sweep(ctx context.Context) (unsure bool, err error) {
	// The order matters. A sandbox is made only under a record with an owner or an
	// alias that is held, so what is read later accounts for all that was listed.
	leftovers := s.Pool.Leftovers()
	found := survey{began: time.Now(), remembered: s.Node.Memory.Places()}
	strays, listed, err := s.list(ctx)
	held := s.Pool.Held()
	records, failure := s.Node.Catalog.All(ctx)
	if failure != nil {
		return false, failure
	}
	found.exists, found.listedAll, found.records = maps.Clone(strays), err == nil, records
	owned := map[sandbox.Stem]bool{}
	for place, r := range records {
		owned[sandbox.StemOf(place.Scope)] = r.Owner != ""
		if r.Sandbox != nil {
			delete(strays, providers.Handle(r.Sandbox.Handle))
		}
		if (s.needsOwner(r) || s.memoryDiffers(place, r)) && !s.Node.Placement.Rehome(ctx, place, r) {
			unsure = true
		}
	}
	err = errors.Join(err, s.reconcile(ctx, found, strays), s.pruneCopies(found))
	orphans := map[wire.Digest]bool{}
	for _, stray := range strays {
		orphans[stray.Scope] = true
	}
	for _, p := range listed {
		s.Pool.SetOrphans(p, orphans)
	}
	err = errors.Join(err, s.destroyLeftovers(ctx, leftovers, strays, found.listedAll))
	for _, stray := range strays {
		switch {
		case held[stray.Scope], leftovers[stray.Scope], s.reported[stray.Handle] && !stray.Running:
		case slices.ContainsFunc(s.Node.Members.Peers(), func(node string) bool { return pool.IsAliasOf(stray.Scope, node) }):
		case owned[sandbox.StemOf(stray.Scope)]:
			unsure = true
		default:
			inUse, failure := s.discard(ctx, stray)
			unsure, err = unsure || inUse, errors.Join(err, failure)
		}
	}
	return unsure, err
}

// list goes on past a provider that fails, and returns the profiles of those that did not.
func (s *Sweeper) list(ctx context.Context) (all map[providers.Handle]stray, listed []*profile.Profile, err error) {
	all = map[providers.Handle]stray{}
	for _, p := range s.Profiles.All() {
		listings, failure := p.Provider.List(ctx)
		if failure == nil {
			listed = append(listed, p)
		}
		err = errors.Join(err, failure)
		for _, listing := range listings {
			all[listing.Handle] = stray{listing, p}
		}
	}
	return all, listed, err
}

// destroyLeftovers destroys the spares that never got into a record, and drops the notes that are no longer needed.
func (s *Sweeper) destroyLeftovers(ctx context.Context, leftovers map[wire.Digest]bool, strays map[providers.Handle]stray, listedAll bool) (err error) {
	for alias := range leftovers {
		var failure error
		for _, stray := range strays {
			if stray.Scope == alias {
				failure = errors.Join(failure, s.cleanUp(ctx, stray, stray.profile.Provider.Destroy))
			}
		}
		if failure == nil && listedAll {
			failure = s.Pool.RemoveNote(alias)
		}
		err = errors.Join(err, failure)
	}
	return err
}

// discard ends a stray's compute, unless a session turns out to have it.
func (s *Sweeper) discard(ctx context.Context, stray stray) (inUse bool, err error) {
	if !s.Locks.TryLock(stray.Scope) {
		return true, nil
	}
	defer s.Locks.Unlock(stray.Scope)
	// The walk of the records takes a while, and another worker may have opened it since.
	inUse, err = s.Node.Catalog.InUse(ctx, stray.Scope, string(stray.Handle))
	if queue.IsRefused(err) { // nothing is known of it, and another sweep would learn no more
		return false, nil
	}
	if inUse || err != nil {
		return inUse, err
	}
	step := stray.profile.Provider.Stop
	if discarder := stray.profile.Abilities.Discarder; discarder != nil {
		step = discarder.Discard
	}
	if err := s.cleanUp(ctx, stray, step); err != nil {
		return false, err
	}
	if s.reported == nil {
		s.reported = map[providers.Handle]bool{}
	}
	s.reported[stray.Handle] = true
	s.Log.Warn().Str("event", "swept").Str("handle", string(stray.Handle)).
		Msg("a sandbox belongs to no session; its compute is gone, and its files, if any, are kept in case its session comes back")
	return false, nil
}

func (s *Sweeper) cleanUp(ctx context.Context, stray stray, step func(context.Context, providers.Handle) error) error {
	if err := s.Node.Lease.Await(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, pool.CleanupTimeout)
	defer cancel()
	return step(ctx, stray.Handle)
}

// needsOwner reports whether this worker should find an owner for a session, although no request asks it to.
func (s *Sweeper) needsOwner(r queue.Record) bool {
	box := r.Sandbox
	switch {
	case box == nil, box.Node != "" && box.Node != s.NodeID, s.Profiles.Of(box) == nil:
		return false
	case r.Owner != "":
		return !s.Node.Members.Lives(r.Owner)
	}
	return box.NeedsStopping() || s.Profiles.Outlived(box)
}
