package sweep

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// abandoned holds the sandboxes of this node that were given up while it was gone, and have yet to be destroyed.
type abandoned struct {
	mu      sync.Mutex
	byScope map[wire.Digest]queue.Abandoned // nil until it has been read
}

// read needs the mutex.
func (a *abandoned) read(ctx context.Context, node *queue.Node) error {
	all, err := node.Abandoned(ctx)
	if err != nil {
		return err
	}
	a.byScope = map[wire.Digest]queue.Abandoned{}
	for _, one := range all {
		a.byScope[one.Place.Scope] = one
	}
	return nil
}

func (a *abandoned) scopes(ctx context.Context, node *queue.Node) ([]wire.Digest, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	err := a.read(ctx, node)
	return slices.Collect(maps.Keys(a.byScope)), err
}

func (a *abandoned) find(ctx context.Context, node *queue.Node, scope wire.Digest) (one queue.Abandoned, found bool, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byScope == nil {
		err = a.read(ctx, node)
	}
	one, found = a.byScope[scope]
	return one, found, err
}

func (a *abandoned) forget(scope wire.Digest) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.byScope, scope)
}

// destroyAllAbandoned leaves out those whose scope a session has, which sees to its own.
func (s *Sweeper) destroyAllAbandoned(ctx context.Context) error {
	scopes, err := s.abandoned.scopes(ctx, s.Node)
	for _, scope := range scopes {
		if s.Locks.TryLock(scope) {
			err = errors.Join(err, s.DestroyAbandoned(ctx, scope))
			s.Locks.Unlock(scope)
		}
	}
	return err
}

// DestroyAbandoned destroys the scope's sandbox if that was given up while this node was gone. It must come
// before a session of that scope is served, which would find the old files. The caller must hold the scope's lock.
func (s *Sweeper) DestroyAbandoned(ctx context.Context, scope wire.Digest) error {
	old, found, err := s.abandoned.find(ctx, s.Node, scope)
	if !found {
		return err
	}
	record, err := s.Node.Catalog.Read(ctx, old.Place)
	if err != nil {
		return err
	}
	// An older build may have given the same volume to a new session since.
	if now := record.Sandbox; now == nil || now.Node != s.NodeID || now.Handle != old.Sandbox.Handle {
		provider, err := s.Profiles.ProviderOf(ctx, old.Sandbox)
		if err == nil {
			err = s.cleanUp(ctx, stray{Listing: providers.Listing{Handle: providers.Handle(old.Sandbox.Handle)}}, provider.Destroy)
		}
		if err != nil {
			return fmt.Errorf("destroy a sandbox that was given up: %w", err)
		}
		s.Log.Info().Str("event", "abandoned").Str("handle", old.Sandbox.Handle).Msg("destroyed a sandbox whose session was given up while this node was gone")
	}
	if err := s.Node.Forget(ctx, old); err != nil {
		return err
	}
	s.abandoned.forget(scope)
	return nil
}
