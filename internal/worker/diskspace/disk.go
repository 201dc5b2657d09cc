package diskspace

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/common/diskusage"
)

const (
	// The interval between polls shrinks with the room that is left, to steadyInterval,
	// or to busyInterval while that falls and for busyTime after a job has begun.
	busyInterval, steadyInterval, maxInterval = 2 * time.Millisecond, 10 * time.Millisecond, 250 * time.Millisecond
	busyTime                                  = 5 * time.Second
	// stopTime is allowed for stopping a sandbox, beside the time to find it.
	stopTime  = 250 * time.Millisecond
	burstTime = 30 * time.Second
)

// fastestFall is what a second can take, for the pace of polls.
var fastestFall = diskusage.Amount{8 << 30, 1 << 20}

// A disk is one file system. It is polled while it has volumes.
type disk struct {
	watcher *Watcher
	path    string
	reserve reserve
	// baseline is replaced whole. judging lets one verdict be reached at a time.
	baseline atomic.Pointer[baseline]
	judging  sync.Mutex
	// surveyTime is how long the volumes last took to measure.
	surveyTime atomic.Int64
	lastJob    atomic.Int64 // in Unix nanoseconds

	mu       sync.Mutex
	volumes  map[*Volume]struct{}
	stopPoll func()
}

func (d *disk) add(v *Volume) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.volumes) == 0 {
		now, err := readSpace(d.path)
		if err != nil {
			return err
		}
		d.baseline.Store(&baseline{free: now.free, taken: v.woke})
		ctx, cancel := context.WithCancel(context.Background())
		var poller conc.WaitGroup
		poller.Go(func() { d.poll(ctx, now) })
		d.stopPoll = func() {
			cancel()
			poller.Wait()
		}
	}
	d.volumes[v] = struct{}{}
	return nil
}

func (d *disk) remove(v *Volume) {
	stop := func() {}
	d.mu.Lock()
	delete(d.volumes, v)
	if len(d.volumes) == 0 {
		stop = d.stopPoll
	}
	d.mu.Unlock()
	stop()
}

// watched returns the volumes, with the one whose job began last first.
func (d *disk) watched() []*Volume {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.SortedFunc(maps.Keys(d.volumes), func(a, b *Volume) int { return cmp.Compare(b.lastJob.Load(), a.lastJob.Load()) })
}

func (d *disk) poll(ctx context.Context, first space) {
	var surveys conc.WaitGroup
	defer surveys.Wait()
	var surveying atomic.Bool
	trend := trend{latest: first, read: time.Now()}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(trend.interval(time.Since(time.Unix(0, d.lastJob.Load())) < busyTime)):
		}
		now, err := readSpace(d.path)
		if err != nil {
			continue
		}
		trend.add(now)
		margin, old := trend.margin(stopTime+2*time.Duration(d.surveyTime.Load())), d.baseline.Load()
		rose := old.roseTo(now)
		if rose { // a volume may have shrunk, which would hide its next growth
			d.baseline.CompareAndSwap(old, &baseline{free: now.free, taken: time.Now()})
		}
		if trend.rate[diskusage.Bytes] == 0 {
			d.reserve.refill(now)
		}
		if now.low(margin) {
			d.judge(ctx, margin)
			continue
		}
		if (rose || old.fellTo(now)) && surveying.CompareAndSwap(false, true) {
			surveys.Go(func() {
				defer surveying.Store(false)
				d.renewBaseline(ctx)
			})
		}
		if rose && now.ample() {
			d.watcher.unblockAll(d)
		}
	}
}

// A trend follows how fast free space falls.
type trend struct {
	latest space
	read   time.Time
	// The fall in a second, by the last poll and by the one before it.
	rate, previousRate [len(resources)]float64
	// recent is the sum of the falls, fading over burstTime.
	recent [len(resources)]float64
}

func (t *trend) add(now space) {
	elapsed := time.Since(t.read).Seconds()
	t.previousRate = t.rate
	for _, r := range resources {
		fall := float64(t.latest.free[r] - now.free[r])
		t.rate[r] = max(fall, 0) / elapsed
		t.recent[r] = max(t.recent[r]*math.Exp(-elapsed/burstTime.Seconds())+fall, 0)
	}
	t.latest, t.read = now, time.Now()
}

// margin returns what will be taken within d. One large allocation is no
// trend, and a burst is not expected to take more than it has so far.
func (t *trend) margin(d time.Duration) (margin diskusage.Amount) {
	for _, r := range resources {
		margin[r] = int64(min(min(t.rate[r], t.previousRate[r])*d.Seconds(), t.recent[r], float64(t.latest.widestMargin(r))))
	}
	return margin
}

func (t *trend) interval(busy bool) time.Duration {
	seconds, least := maxInterval.Seconds(), steadyInterval
	for _, r := range resources {
		if t.latest.size[r] > 0 {
			seconds = min(seconds, float64(t.latest.free[r]-t.latest.floor(r))/float64(fastestFall[r]))
		}
		if busy || t.rate[r] > 0 {
			least = busyInterval
		}
	}
	return max(time.Duration(seconds*float64(time.Second)), least)
}
