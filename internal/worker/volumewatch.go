package worker

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/worker/diskspace"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// Under disk_mb a volume is measured this often while jobs run, and ever less often
	// while none does. A slow measurement stretches both, to a tenth of the time.
	busyPoll    = time.Second
	idlePoll    = 10 * time.Second
	slowestPoll = time.Minute
	// Between measurements, a look at the free space tells whether one is due early.
	busyGlance, idleGlance = 20 * time.Millisecond, time.Second
	// A measurement that takes less than quickMeasurement follows every job.
	quickMeasurement = 50 * time.Millisecond
)

// A volumeWatch trips when an awake sandbox must be stopped: it is over disk_mb, or is using up the free space.
type volumeWatch struct {
	session *diskWatch
	log     zerolog.Logger
	profile *profile // nil if it has gone
	handle  providers.Handle
	volume  *diskspace.Volume // nil if it is on another machine

	tripped *latch
	reason  atomic.Pointer[wire.Error]

	latest   atomic.Pointer[diskReading]
	running  atomic.Int32 // jobs
	jobBegan chan struct{}
	stop     context.CancelFunc
	poller   conc.WaitGroup
}

// A diskReading is one measurement for disk_mb.
type diskReading struct {
	// left is what the limit still allowed, and free what the file system had.
	left, free int64
	took       time.Duration
}

func (w *volumeWatch) trip(why *wire.Error) {
	w.reason.CompareAndSwap(nil, why)
	w.tripped.set()
}

func (w *volumeWatch) start(ctx context.Context) {
	if w.profile.meter() == nil {
		return
	}
	free, _ := w.volume.FreeBytes()
	w.latest.Store(&diskReading{left: w.profile.config.Policy.DiskMB << 20, free: free})
	w.jobBegan = make(chan struct{}, 1)
	ctx, w.stop = context.WithCancel(ctx)
	w.poller.Go(func() {
		for interval := busyPoll; w.wait(ctx, interval); {
			w.measure(ctx, true)
			interval = min(2*interval, idlePoll)
			if w.running.Load() > 0 {
				interval = busyPoll
			}
		}
	})
}

func (w *volumeWatch) close() {
	if w.stop != nil {
		w.stop()
		w.poller.Wait()
	}
	w.volume.Close()
}

// wait returns when the next measurement is due, or false if ctx has ended.
func (w *volumeWatch) wait(ctx context.Context, interval time.Duration) bool {
	began := time.Now()
	if !waitFor(ctx, min(10*w.latest.Load().took, slowestPoll)) {
		return false
	}
	for time.Since(began) < interval {
		glance := idleGlance
		if w.running.Load() > 0 && w.volume != nil {
			glance = busyGlance
		}
		select {
		case <-ctx.Done():
			return false
		case <-w.jobBegan:
			interval = min(interval, time.Since(began)+busyPoll)
		case <-time.After(min(glance, interval-time.Since(began))):
		}
		if fall, known := w.fall(); known && !w.session.over.Load() && fall > w.latest.Load().left {
			break
		}
	}
	return true
}

// fall returns how much free space has gone since the latest measurement, to this sandbox or to anything else.
func (w *volumeWatch) fall() (bytes int64, known bool) {
	free, known := w.volume.FreeBytes()
	return w.latest.Load().free - free, known
}

// measure holds the sandbox to disk_mb. Finding its open files means reading all of /proc, so only the poll does.
func (w *volumeWatch) measure(ctx context.Context, openFiles bool) {
	// If it was over already, space may be freed and a job admitted while this is measured.
	wasOver := w.session.over.Load()
	free, _ := w.volume.FreeBytes()
	var deleted, used int64
	if openFiles { // first, or a file that is deleted in between would count twice
		deleted = w.volume.DeletedBytes(busyPoll)
	}
	began := time.Now()
	err := contain(w.log, func() (err error) {
		used, err = w.profile.meter().DiskUsage(ctx, w.handle)
		return err
	})
	if ctx.Err() != nil {
		return
	}
	used += deleted
	if wasBlind := w.session.blind.Swap(err != nil); err != nil && !wasBlind {
		w.log.Warn().Err(err).Msg("could not measure a sandbox's disk; still trying")
	}
	limitMB := w.profile.config.Policy.DiskMB
	w.latest.Store(&diskReading{left: limitMB<<20 - used, free: free, took: time.Since(began)})
	if err == nil && used > limitMB<<20 && !wasOver {
		w.session.over.Store(true)
		w.trip(diskFull(limitMB, "its sandbox was stopped"))
	}
}

// checkNow looks at once, at the end of a job. A slow measurement is spared
// if free space has moved too little for the limit to have been passed.
func (w *volumeWatch) checkNow(ctx context.Context) {
	if latest := w.latest.Load(); latest != nil {
		fall, known := w.fall()
		if !known || latest.took < quickMeasurement || 2*max(fall, -fall) >= latest.left {
			bounded, cancel := context.WithTimeout(ctx, slowestPoll)
			defer cancel()
			w.measure(bounded, false)
		}
	}
	w.volume.Check(ctx)
}

// during marks a job as running, until the function that it returns is called. It takes a nil watch.
func (w *volumeWatch) during() (done func()) {
	if w == nil {
		return func() {}
	}
	w.running.Add(1)
	w.volume.JobBegan()
	nudge(w.jobBegan)
	return func() { w.running.Add(-1) }
}
