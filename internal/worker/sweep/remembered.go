package sweep

import (
	"context"
	"errors"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

// A survey is what one sweep has found.
type survey struct {
	began      time.Time
	remembered map[queue.Place]bool
	// exists has each sandbox that was listed, and listedAll says that no provider failed.
	exists    map[providers.Handle]stray
	listedAll bool
	records   map[queue.Place]queue.Record
}

// reconcile mends the records that have lost a sandbox which the node remembers, and takes
// those out of strays. It has the node forget the sandboxes that are gone.
func (s *Sweeper) reconcile(ctx context.Context, found survey, strays map[providers.Handle]stray) (err error) {
	for place := range found.remembered {
		var named providers.Handle
		if sandbox := found.records[place].Sandbox; s.Node.Memory.Covers(sandbox) {
			named = providers.Handle(sandbox.Handle)
		}
		if _, exists := found.exists[named]; exists {
			continue
		}
		kept, failure := s.Node.Memory.Recall(place)
		if err = errors.Join(err, failure); kept.Sandbox == nil {
			continue
		}
		handle := providers.Handle(kept.Sandbox.Handle)
		if _, exists := found.exists[handle]; exists {
			if failure := s.Node.Placement.Mend(ctx, place); failure == nil || queue.IsRefused(failure) {
				delete(strays, handle)
			}
		} else if handle != named && found.listedAll && s.Profiles.Of(kept.Sandbox) != nil {
			err = errors.Join(err, s.forget(place, found.began))
		}
	}
	return err
}

// forget leaves a sandbox that has been opened since a time.
func (s *Sweeper) forget(place queue.Place, since time.Time) error {
	if !s.Locks.TryLock(place.Scope) {
		return nil
	}
	defer s.Locks.Unlock(place.Scope)
	kept, err := s.Node.Memory.Recall(place)
	if kept.Sandbox == nil || kept.Sandbox.LastUsed.Time().After(since) {
		return err
	}
	return s.Node.Memory.Forget(place)
}

// memoryDiffers reports whether the node's memory and the record of an idle session disagree, as after a roll-back or a restore.
// Taking the session brings the older of the two up to date. A sandbox that the node has no file for counts only if it is narrowed.
func (s *Sweeper) memoryDiffers(place queue.Place, r queue.Record) bool {
	if r.Owner != "" || !s.Node.Memory.Covers(r.Sandbox) {
		return false
	}
	kept, err := s.Node.Memory.Recall(place)
	if kept.Sandbox == nil {
		departure, _ := s.Node.Departures.Read(place) // destroyAllMoved has told of a failure
		return err == nil && (departure.Follows(r.Sandbox) || r.Sandbox.Tenure != nil && r.Sandbox.Tenure.Terms.Narrowed)
	}
	return !kept.Sandbox.Equal(r.Sandbox)
}

// pruneCopies counts the sandboxes that the node remembers too, since their records may have yet to be mended.
func (s *Sweeper) pruneCopies(found survey) (err error) {
	remembered := map[queue.Place]queue.Record{}
	for place := range found.remembered {
		if remembered[place], err = s.Node.Memory.Recall(place); err != nil {
			return err
		}
	}
	return s.Copies.Prune(found.records, remembered)
}
