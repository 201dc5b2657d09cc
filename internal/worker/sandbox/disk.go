package sandbox

import (
	"context"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/diskspace"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A disk holds what a session knows of its use of the disk.
type disk struct {
	name  string
	space *diskspace.Watcher
	log   zerolog.Logger

	// over says that it is over disk_mb.
	over atomic.Bool
	// unmeasured says that the last measurement failed, so that a job must wait for one that does not.
	unmeasured atomic.Bool
	// awake is nil while the sandbox is not, or if there is nothing to watch.
	awake atomic.Pointer[VolumeWatch]
}

func overLimit(limitBytes int64, outcome string) *wire.Error {
	return wire.Errorf(wire.CodeQuotaExceeded, "the session's files are over the limit of %d MiB (disk_mb), so %s; "+
		"until some are removed, only ls, stat, get, rm, snapshot, restore and destroy work", limitBytes>>20, outcome)
}

func spaceUsedUp(outcome string) *wire.Error {
	return wire.Errorf(wire.CodeQuotaExceeded, "the session was using up the free space or inodes of the worker's disk, so %s; "+
		"until it removes what it wrote or the disk has room, only ls, stat, get, rm, snapshot, restore and destroy work", outcome)
}

func (d *disk) check(ctx context.Context, p *profile.Profile, sandbox *queue.SandboxRecord) *wire.Error {
	limit, meter := p.DiskLimit()
	switch {
	case sandbox == nil, sandbox.Base().Pending: // the files that were measured are about to be replaced
		return nil
	case d.space.Blocked(ctx, d.name):
		return spaceUsedUp("nothing ran")
	case meter == nil, !d.over.Load() && !d.unmeasured.Load():
		return nil
	}
	used, err := meter.DiskUsage(ctx, providers.Handle(sandbox.Handle))
	switch {
	case err != nil:
		return wire.AsError(err, wire.CodeProviderUnavailable)
	case used > limit:
		return overLimit(limit, "nothing ran")
	}
	d.over.Store(false)
	d.unmeasured.Store(false)
	return nil
}

// watch watches a sandbox that has just been opened, until unwatch. p is nil if the profile has gone.
func (d *disk) watch(ctx context.Context, p *profile.Profile, info providers.Info) *VolumeWatch {
	limit, _ := p.DiskLimit()
	if w := d.awake.Load(); w != nil || limit == 0 && info.Volume == nil {
		return w
	}
	w := &VolumeWatch{disk: d, limit: limit, tripped: event.NewLatch()}
	if p != nil && p.Abilities.Meter != nil {
		w.diskUsage = func(ctx context.Context) (used int64, err error) {
			err = event.Contain(d.log, func() (err error) {
				used, err = p.Abilities.Meter.DiskUsage(ctx, info.Handle)
				return err
			})
			return used, err
		}
	}
	if info.Volume != nil {
		w.volume = d.watchFreeSpace(w, info.Volume)
	}
	w.start(ctx)
	d.awake.Store(w)
	return w
}

// watchFreeSpace has the sandbox stopped if it uses up a disk of this machine.
func (d *disk) watchFreeSpace(w *VolumeWatch, at *providers.Volume) *diskspace.Volume {
	volume, err := d.space.Watch(diskspace.Sandbox{
		Name: d.name, Disk: at.Disk, Folders: at.Folders, Guest: at.Guest, Measure: w.diskUsage,
		Stop: func() {
			w.trip(spaceUsedUp("its sandbox was stopped"))
			d.log.Warn().Str("event", "disk_used_up").Msg("stopping a sandbox that is using up the disk")
		},
	})
	if err != nil {
		d.log.Warn().Err(err).Msg("cannot watch the free space of a sandbox's disk")
	}
	return volume
}

func (d *disk) unwatch() {
	if w := d.awake.Swap(nil); w != nil {
		w.close()
	}
}

// full is closed when the sandbox must be stopped.
func (d *disk) full() <-chan struct{} { return d.awake.Load().Full() }
