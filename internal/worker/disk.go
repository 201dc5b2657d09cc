package worker

import (
	"context"
	"sync/atomic"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A diskWatch holds what a session knows of its use of the disk.
type diskWatch struct {
	// over says that it is over disk_mb.
	over atomic.Bool
	// blind says that the last measurement failed, so that a job must wait for one that does not.
	blind atomic.Bool
	// awake is nil while the sandbox is not, or if there is nothing to watch.
	awake *volumeWatch
}

// freesDisk reports whether an operation is allowed over the limit, so that space can be freed.
func freesDisk(op wire.Op) bool {
	return op == wire.OpList || op == wire.OpStat || op == wire.OpGet || op == wire.OpRemove || op == wire.OpLogs || op == wire.OpSignal
}

// outlastsFullDisk reports whether an operation is brief, so that stopping the sandbox can wait for it.
func outlastsFullDisk(op wire.Op) bool { return freesDisk(op) && op != wire.OpGet && op != wire.OpLogs }

// meter returns nil unless the profile has a disk limit that holds.
func (p *profile) meter() providers.Meter {
	if p == nil || p.config.Policy.DiskMB == 0 || !p.enforces(wire.LimitDisk) {
		return nil
	}
	meter, _ := p.provider.(providers.Meter)
	return meter
}

func (p *profile) overDisk(ctx context.Context, sandbox *queue.SandboxRecord) (bool, error) {
	used, err := p.meter().DiskUsage(ctx, providers.Handle(sandbox.Handle))
	return used > p.config.Policy.DiskMB<<20, err
}

func diskFull(limitMB int64, outcome string) *wire.Error {
	return wire.Errorf(wire.CodeQuotaExceeded, "the session's files are over the limit of %d MiB (disk_mb), so %s; "+
		"until some are removed, only ls, stat, get, rm and destroy work", limitMB, outcome)
}

// checkDisk refuses a job while its session is over the limit, or has yet to give back the free space that it used up.
func (s *session) checkDisk(ctx context.Context, j *job) *wire.Error {
	sandbox := s.owned.Record().Sandbox
	switch {
	case sandbox == nil || freesDisk(j.heading.Op):
		return nil
	case s.space.Blocked(ctx, j.place.Scope.String()):
		return spaceUsedUp("nothing ran")
	case !s.disk.over.Load() && !s.disk.blind.Load() || j.profile.meter() == nil:
		return nil
	}
	over, err := j.profile.overDisk(ctx, sandbox)
	switch {
	case err != nil:
		return wire.AsError(err, wire.CodeProviderUnavailable)
	case over:
		return diskFull(j.profile.config.Policy.DiskMB, "nothing ran")
	}
	s.disk.over.Store(false)
	s.disk.blind.Store(false)
	return nil
}

// checkDiskUse fails the result of a job that has used too much of the disk, however short the job was.
func (j *job) checkDiskUse(ctx context.Context, w *volumeWatch, result *wire.Result) *wire.Result {
	killed := j.overDisk && result.Status == wire.StatusCancelled
	if w == nil || !killed && (freesDisk(j.heading.Op) || result.Status == wire.StatusRefused) {
		return result
	}
	if !w.tripped.isSet() {
		j.session.away(func() { w.checkNow(ctx) })
	}
	if why := w.reason.Load(); why != nil {
		result.Status, result.Error = wire.StatusFailed, why
	}
	return result
}

// watchDisk watches the sandbox that has just been opened, for as long as it is awake.
func (s *session) watchDisk() {
	p, info := s.profileOf(s.owned.Record().Sandbox), s.sandbox.Info()
	if s.disk.awake != nil || p.meter() == nil && info.Volume == nil {
		return
	}
	w := &volumeWatch{session: &s.disk, log: s.log, profile: p, handle: info.Handle, tripped: newLatch()}
	w.volume = s.watchSpace(w, info)
	w.start(s.ctx)
	s.disk.awake = w
}

// full is closed when the sandbox must be stopped.
func (d *diskWatch) full() <-chan struct{} {
	if d.awake == nil {
		return nil
	}
	return d.awake.tripped.done
}

func (d *diskWatch) unwatch() {
	if d.awake != nil {
		d.awake.close()
		d.awake = nil
	}
}
