package sweep

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

// destroyAllMoved leaves out those whose scope a session has, which sees to its own.
func (s *Sweeper) destroyAllMoved(ctx context.Context) (err error) {
	for place := range s.Node.Departures.Places() {
		if s.Locks.TryLock(place.Scope) {
			err = errors.Join(err, s.DestroyMoved(ctx, place))
			s.Locks.Unlock(place.Scope)
		}
	}
	return err
}

// DestroyMoved destroys the copy that a session left here when it moved. It must come before a
// session of that scope is served, which would find the old files. The caller must hold the scope's lock.
func (s *Sweeper) DestroyMoved(ctx context.Context, place queue.Place) error {
	departures := s.Node.Departures
	d, err := departures.Read(place)
	switch {
	case d.Moved == nil:
		return err
	case d.Outdated():
		return departures.Remove(place)
	case d.Copy == "":
		return nil
	}
	record, err := s.Node.Catalog.Read(ctx, place)
	if err != nil {
		return err
	}
	if now := record.Sandbox; now != nil && now.Node == s.NodeID && now.Handle == d.Copy && (!d.Done || !d.Follows(now)) {
		// The move ended before its record was written, or an older build has given the volume to a new session since.
		return departures.Remove(place)
	}
	d.Done = true // first, since a copy that is partly destroyed must never be served
	if err := departures.Write(place, d); err != nil {
		return err
	}
	provider, err := s.Profiles.ProviderOf(ctx, d.Moved)
	if err == nil {
		err = s.cleanUp(ctx, stray{Listing: providers.Listing{Handle: providers.Handle(d.Copy)}}, provider.Destroy)
	}
	if err != nil {
		return fmt.Errorf("destroy the copy that a session left when it moved: %w", err)
	}
	s.Log.Info().Str("event", "copy_removed").Str("handle", d.Copy).Msg("destroyed the copy that a session left when it moved")
	d.Copy = ""
	return departures.Write(place, d)
}
