package worker

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/queue"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A volume is measured this often while jobs run, and ever less often while
// none does. A slow measurement stretches both, to a tenth of the time.
const (
	busyPoll    = time.Second
	idlePoll    = 10 * time.Second
	slowestPoll = time.Minute
)

// A diskWatch holds one session to disk_mb, a soft limit that is polled from outside.
type diskWatch struct {
	over atomic.Bool
	// blind says that the last measurement failed, so that a job must wait for one that does not.
	blind atomic.Bool
	// tripped is set when an awake sandbox goes over; it must then be stopped.
	tripped *latch
	running atomic.Int32 // jobs
	stir    chan struct{}
	stop    context.CancelFunc
	poller  conc.WaitGroup
}

// freesDisk reports whether an operation is allowed over the limit, so that space can be freed.
func freesDisk(op wire.Op) bool {
	return op == wire.OpList || op == wire.OpStat || op == wire.OpGet || op == wire.OpRemove || op == wire.OpLogs || op == wire.OpSignal
}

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
	return (used-1)>>20 >= p.config.Policy.DiskMB, err
}

func diskFull(limitMB int64, outcome string) *wire.Error {
	return wire.Errorf(wire.CodeQuotaExceeded, "the session's files are over the limit of %d MiB (disk_mb), so %s; "+
		"until some are removed, only ls, stat, get, rm and destroy work", limitMB, outcome)
}

// checkDisk refuses a job while its session is over the limit.
func (s *session) checkDisk(ctx context.Context, j *job) *wire.Error {
	sandbox := s.owned.Record().Sandbox
	if !s.disk.over.Load() && !s.disk.blind.Load() || sandbox == nil || j.profile.meter() == nil || freesDisk(j.heading.Op) {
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

// watchDisk polls the sandbox that has just been opened, for as long as it is awake.
func (s *session) watchDisk() {
	sandbox := s.owned.Record().Sandbox
	p, d := s.profileOf(sandbox), &s.disk
	if p.meter() == nil || d.stop != nil {
		return
	}
	ctx, stop := context.WithCancel(s.ctx)
	tripped := newLatch()
	d.stop, d.tripped, d.stir = stop, tripped, make(chan struct{}, 1)
	d.poller.Go(func() {
		var rest time.Duration
		for interval := busyPoll; d.wait(ctx, interval, rest); interval = min(2*interval, idlePoll) {
			// If it was over already, space may be freed and a job admitted while this is measured.
			began, wasOver := time.Now(), d.over.Load()
			var over bool
			err := contain(s.log, func() (err error) {
				over, err = p.overDisk(ctx, sandbox)
				return err
			})
			if ctx.Err() != nil {
				return
			}
			if wasBlind := d.blind.Swap(err != nil); err != nil && !wasBlind {
				s.log.Warn().Err(err).Msg("could not measure a sandbox's disk; still trying")
			}
			if err == nil && over && !wasOver {
				d.over.Store(true)
				tripped.set()
			}
			if rest = min(10*time.Since(began), slowestPoll); d.running.Load() > 0 {
				interval = busyPoll / 2
			}
		}
	})
}

// wait lasts for interval, less if a job starts meanwhile, and at least for rest.
func (d *diskWatch) wait(ctx context.Context, interval, rest time.Duration) bool {
	began := time.Now()
	timer := time.NewTimer(max(interval, rest))
	defer timer.Stop()
	for stir := d.stir; ; {
		select {
		case <-ctx.Done():
			return false
		case <-timer.C:
			return true
		case <-stir:
			stir = nil
			waited := time.Since(began)
			timer.Reset(max(min(busyPoll, interval-waited), rest-waited))
		}
	}
}

// during marks a job as running, until the function that it returns is called.
func (d *diskWatch) during() (done func()) {
	d.running.Add(1)
	nudge(d.stir)
	return func() { d.running.Add(-1) }
}

// full is closed when the sandbox must be stopped.
func (d *diskWatch) full() <-chan struct{} {
	if d.tripped == nil {
		return nil
	}
	return d.tripped.done
}

func (d *diskWatch) unwatch() {
	if d.stop != nil {
		d.stop()
		d.poller.Wait()
		d.stop, d.tripped = nil, nil
	}
}
