package diskspace

import (
	"context"
	"math"
	"time"

	"github.com/sourcegraph/conc"
	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/internal/common/diskusage"
)

const (
	// maxWalks volumes are measured at once.
	maxWalks = 16
	// stragglerTime is how long other volumes are waited for once one has explained the fall.
	stragglerTime = 50 * time.Millisecond
	// clockLag is how far the times of files can be behind the clock.
	clockLag = 10 * time.Millisecond
)

// smallWrite is what nobody is stopped for, until the disk is exhausted.
var smallWrite = diskusage.Amount{4 << 20, 256}

// A baseline is what growth is measured from. It is renewed each time that a
// quarter of the room has gone, so that earlier writers never outweigh the one that takes the rest.
type baseline struct {
	free  diskusage.Amount
	taken time.Time
	// used lacks the volumes that have not been measured. The times of their files stand in.
	used map[*Volume]diskusage.Amount
}

func (b *baseline) step(now space, r int) int64 {
	return max((b.free[r]-now.floor(r))/4, now.floor(r)/2)
}

func (b *baseline) roseTo(now space) bool {
	for _, r := range resources {
		if now.free[r]-b.free[r] > b.step(now, r) {
			return true
		}
	}
	return false
}

func (b *baseline) fellTo(now space) bool {
	return now.below(func(r int) int64 { return b.free[r] - b.step(now, r) })
}

// shortage returns a resource that is low, and how far it has fallen, if that is
// a good part of what is left. So small writes go on while a disk is merely low.
func (b *baseline) shortage(now space, margin diskusage.Amount) (resource int, fall int64, found bool) {
	for _, r := range resources {
		floor, fall := now.floor(r), b.free[r]-now.free[r]
		tolerated := max(min(now.free[r], floor)/2, smallWrite[r])
		if now.free[r] < now.minimum(r) {
			tolerated = now.minimum(r) / 8
		}
		if now.free[r] < floor+margin[r] && fall > tolerated {
			return r, fall, true
		}
	}
	return 0, 0, false
}

type measurement struct {
	volume *Volume
	usage  diskusage.Usage
}

// growth returns how much a volume has surely grown, and how much it may have.
func (b *baseline) growth(m measurement, r int) (sure, possible int64) {
	if used, measured := b.used[m.volume]; measured {
		sure = max(m.usage.Total[r]-used[r], 0)
		return sure, sure
	}
	return m.usage.Created[r], m.usage.Changed[r]
}

// culprits returns those that grew at least half as much as the one that grew most,
// with their growth. It returns none if the volumes together explain under half of the fall.
func (b *baseline) culprits(all []measurement, r int, fall int64) map[measurement]int64 {
	sure, possible := map[measurement]int64{}, map[measurement]int64{}
	for _, m := range all {
		least, most := b.growth(m, r)
		sure[m], possible[m] = min(least, fall), least
		if most <= 2*fall { // or it is a large, old file that has been touched
			possible[m] = most
		}
	}
	for _, growths := range []map[measurement]int64{sure, possible} {
		var sum, most int64
		for _, growth := range growths {
			sum, most = sum+growth, max(most, growth)
		}
		if 2*sum < fall {
			continue
		}
		for m, growth := range growths {
			if 2*growth < most {
				delete(growths, m)
			}
		}
		return growths
	}
	return nil
}

// survey measures the volumes side by side, and passes each to each as it is done. One that fails is left out.
func (d *disk) survey(ctx context.Context, from *baseline, processes *processTable, each func(measurement)) (all []measurement) {
	done := make(chan measurement)
	var walker conc.WaitGroup
	defer walker.Wait()
	walker.Go(func() {
		defer close(done)
		walks := pool.New().WithMaxGoroutines(maxWalks)
		defer walks.Wait()
		for _, v := range d.watched() {
			since := from.taken
			if v.woke.After(since) {
				since = v.woke
			}
			walks.Go(func() {
				if usage, err := v.measure(ctx, processes, since.Add(-clockLag)); err == nil {
					done <- measurement{v, usage}
				}
			})
		}
	})
	for m := range done {
		all = append(all, m)
		each(m)
	}
	return all
}

func newBaseline(now space, all []measurement) *baseline {
	b := &baseline{free: now.free, taken: time.Now(), used: map[*Volume]diskusage.Amount{}}
	for _, m := range all {
		b.used[m.volume] = m.usage.Total
	}
	return b
}

// renewBaseline keeps the old one if space has run low meanwhile, since the verdict needs it.
func (d *disk) renewBaseline(ctx context.Context) {
	old, began := d.baseline.Load(), time.Now()
	all := d.survey(ctx, old, d.watcher.processes.since(began), func(measurement) {})
	if now, err := readSpace(d.path); err == nil && ctx.Err() == nil {
		d.surveyTime.Store(int64(time.Since(began)))
		if !now.low(diskusage.Amount{}) {
			d.baseline.CompareAndSwap(old, newBaseline(now, all))
		}
	}
}

// judge stops the sandboxes that are using up the disk, if any are.
func (d *disk) judge(ctx context.Context, margin diskusage.Amount) {
	d.judging.Lock()
	defer d.judging.Unlock()
	from := d.baseline.Load()
	now, err := readSpace(d.path)
	r, fall, short := from.shortage(now, margin)
	if err != nil || !short {
		return
	}

	processes := d.watcher.processes.since(time.Now())
	stop := func(m measurement, growth int64) {
		allowed := diskusage.Amount{math.MaxInt64, math.MaxInt64}
		allowed[r] = m.usage.Total[r] - growth/2
		m.volume.stop(processes, allowed)
	}
	surveying, cancel := context.WithCancel(ctx)
	defer cancel()
	all := d.survey(surveying, from, processes, func(m measurement) {
		if sure, _ := from.growth(m, r); 2*sure >= fall {
			stop(m, sure)
			time.AfterFunc(stragglerTime, cancel)
		}
	})
	if ctx.Err() != nil {
		return
	}
	for m, growth := range from.culprits(all, r, fall) {
		stop(m, growth)
	}
	if now, err := readSpace(d.path); err == nil {
		d.baseline.Store(newBaseline(now, all))
	}
}
