package worker

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/diskspace"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// checkSpace refuses new work that there may be no room to record. What frees room still passes.
func (s *session) checkSpace(ctx context.Context, t *ticket) *wire.Error {
	if t.exempt || t.inherited { // an earlier owner may have let it in
		return nil
	}
	if refusal := s.tenant.CheckStorage(ctx); refusal != nil {
		return refusal
	}
	if !freesDisk(t.heading.Op) && diskspace.Exhausted(s.options.StateDir) {
		return queue.OverQuota("the worker's disk is nearly full, so nothing ran; until it has room, only ls, stat, get, rm and destroy work")
	}
	return nil
}

func spaceUsedUp(outcome string) *wire.Error {
	return wire.Errorf(wire.CodeQuotaExceeded, "the session was using up the free space or inodes of the worker's disk, so %s; "+
		"until it removes what it wrote or the disk has room, only ls, stat, get, rm and destroy work", outcome)
}

// watchSpace has the sandbox stopped if it uses up a disk of this machine. It returns nil for a volume that is elsewhere.
func (s *session) watchSpace(w *volumeWatch, info providers.Info) *diskspace.Volume {
	if info.Volume == nil {
		return nil
	}
	sandbox := diskspace.Sandbox{
		Name: s.owned.Place.Scope.String(), Disk: info.Volume.Disk, Folders: info.Volume.Folders, Guest: info.Volume.Guest,
		Stop: func() {
			w.trip(spaceUsedUp("its sandbox was stopped"))
			s.log.Warn().Str("event", "disk_used_up").Msg("stopping a sandbox that is using up the disk")
		},
	}
	if w.profile != nil {
		if meter, measures := w.profile.provider.(providers.Meter); measures {
			sandbox.Measure = func(ctx context.Context) (used int64, err error) {
				err = contain(s.log, func() (err error) {
					used, err = meter.DiskUsage(ctx, info.Handle)
					return err
				})
				return used, err
			}
		}
	}
	volume, err := s.space.Watch(sandbox)
	if err != nil {
		s.log.Warn().Err(err).Msg("cannot watch the free space of a sandbox's disk")
	}
	return volume
}
