package sandbox

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/worker/diskspace"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// Under disk_mb a volume is measured this often while jobs run, and ever less often
	// while none does. A slow measurement stretches both, to a tenth of the time.
	busyPoll    = time.Second
	idlePoll    = 10 * time.Second
	slowestPoll = time.Minute
	// Between measurements, a look at the free space tells whether one is due early.
	busyLook, idleLook = 20 * time.Millisecond, time.Second
	// A measurement that takes less than quickMeasurement follows every job.
	quickMeasurement = 50 * time.Millisecond
)

// A VolumeWatch trips when an awake sandbox must be stopped: it is over disk_mb, or is using up the free space.
// Its exported methods take a nil watch, which never trips.
type VolumeWatch struct {
	disk *disk
	// limit is disk_mb in bytes, or zero.
	limit     int64
	diskUsage func(context.Context) (int64, error)
	volume    *diskspace.Volume // nil if it is on another machine

	tripped *event.Latch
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

func (w *VolumeWatch) trip(why *wire.Error) {
	w.reason.CompareAndSwap(nil, why)
	w.tripped.Set()
}

func (w *VolumeWatch) start(ctx context.Context) {
	if w.limit == 0 {
		return
	}
	free, _ := w.volume.FreeBytes()
	w.latest.Store(&diskReading{left: w.limit, free: free})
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

func (w *VolumeWatch) close() {
	if w.stop != nil {
		w.stop()
		w.poller.Wait()
	}
	w.volume.Close()
}

// wait returns when the next measurement is due, or false if ctx has ended.
func (w *VolumeWatch) wait(ctx context.Context, interval time.Duration) bool {
	began := time.Now()
	if !event.Sleep(ctx, min(10*w.latest.Load().took, slowestPoll)) {
		return false
	}
	for time.Since(began) < interval {
		look := idleLook
		if w.running.Load() > 0 && w.volume != nil {
			look = busyLook
		}
		select {
		case <-ctx.Done():
			return false
		case <-w.jobBegan:
			interval = min(interval, time.Since(began)+busyPoll)
		case <-time.After(min(look, interval-time.Since(began))):
		}
		if fall, known := w.fall(); known && !w.disk.over.Load() && fall > w.latest.Load().left {
			break
		}
	}
	return true
}

// fall returns how much free space has gone since the latest measurement, to this sandbox or to anything else.
func (w *VolumeWatch) fall() (bytes int64, known bool) {
	free, known := w.volume.FreeBytes()
	return w.latest.Load().free - free, known
}

// measure holds the sandbox to disk_mb. Finding its open files means reading all of /proc, so only the poll does.
func (w *VolumeWatch) measure(ctx context.Context, openFiles bool) {
	// If it was over already, space may be freed and a job admitted while this is measured.
	wasOver := w.disk.over.Load()
	free, _ := w.volume.FreeBytes()
	var deleted int64
	if openFiles { // first, or a file that is deleted in between would count twice
		deleted = w.volume.DeletedBytes(busyPoll)
	}
	began := time.Now()
	used, err := w.diskUsage(ctx)
	if ctx.Err() != nil {
		return
	}
	used += deleted
	failedBefore := w.disk.unmeasured.Swap(err != nil)
	if err != nil && !failedBefore {
		w.disk.log.Warn().Err(err).Msg("could not measure a sandbox's disk; still trying")
	}
	w.latest.Store(&diskReading{left: w.limit - used, free: free, took: time.Since(began)})
	if err == nil && used > w.limit && !wasOver {
		w.disk.over.Store(true)
		w.trip(overLimit(w.limit, "its sandbox was stopped"))
	}
}

// Full is closed once the watch has tripped.
func (w *VolumeWatch) Full() <-chan struct{} {
	if w == nil {
		return nil
	}
	return w.tripped.Done()
}

// Check looks at once, as at the end of a job, and returns why the watch has tripped, or nil.
// A slow measurement is spared if free space has moved too little for the limit to have been passed.
func (w *VolumeWatch) Check(ctx context.Context) *wire.Error {
	if w == nil {
		return nil
	}
	if w.tripped.IsSet() {
		return w.reason.Load()
	}
	if latest := w.latest.Load(); latest != nil {
		fall, known := w.fall()
		if !known || latest.took < quickMeasurement || 2*max(fall, -fall) >= latest.left {
			bounded, cancel := context.WithTimeout(ctx, slowestPoll)
			defer cancel()
			w.measure(bounded, false)
		}
	}
	w.volume.Check(ctx)
	return w.reason.Load()
}

// JobBegan has the volume watched more closely, until ended is called.
func (w *VolumeWatch) JobBegan() (ended func()) {
	if w == nil {
		return func() {}
	}
	w.running.Add(1)
	w.volume.JobBegan()
	event.Notify(w.jobBegan)
	return func() { w.running.Add(-1) }
}
