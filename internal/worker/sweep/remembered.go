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

// isUnremembered reports whether the node has a narrowed sandbox that it has no file for, as after an upgrade. Taking its session writes one.
func (s *Sweeper) isUnremembered(found survey, place queue.Place) bool {
	sandbox := found.records[place].Sandbox
	return !found.remembered[place] && s.Node.Memory.Covers(sandbox) && sandbox.Tenure != nil && sandbox.Tenure.Terms.Narrowed
}
