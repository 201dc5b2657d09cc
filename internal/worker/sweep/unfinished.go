package sweep

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
)

// destroyAllUnfinished destroys the volumes whose first open was cut short. It leaves those whose scope a session has.
func (s *Sweeper) destroyAllUnfinished(ctx context.Context) (err error) {
	for _, open := range s.FirstOpens.All() {
		if s.Locks.TryLock(open.Place.Scope) {
			err = errors.Join(err, s.destroyUnfinished(ctx, open))
			s.Locks.Unlock(open.Place.Scope)
		}
	}
	return err
}

func (s *Sweeper) destroyUnfinished(ctx context.Context, open sandbox.FirstOpen) error {
	record, err := s.Node.Catalog.Read(ctx, open.Place)
	if queue.IsRefused(err) { // nothing is known of it until that is mended
		return nil
	}
	kept, failure := s.Node.Memory.Recall(open.Place)
	if err = errors.Join(err, failure); err != nil {
		return err
	}
	for _, box := range []*queue.SandboxRecord{record.Sandbox, kept.Sandbox} {
		if box != nil && box.Node == s.NodeID && box.Alias != nil && *box.Alias == open.Alias { // the open did finish
			return s.FirstOpens.Remove(open)
		}
	}
	all, _, err := s.list(ctx)
	for _, found := range all {
		if found.Scope == open.Alias && !found.profile.Public.Capabilities.Movable {
			err = errors.Join(err, s.cleanUp(ctx, found, found.profile.Provider.Destroy))
		}
	}
	if err != nil {
		return fmt.Errorf("destroy a volume whose first open was cut short: %w", err)
	}
	return s.FirstOpens.Remove(open)
}
